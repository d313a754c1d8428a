use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::{Connector, Result, log, simple};

weir_sdk::export!(Connector::new("{{name}}", "Counts in squares").simple_source::<Options>());

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// How many rows to give.
    count: u64,
}

#[derive(Debug, PartialEq, Serialize, JsonSchema)]
struct Row {
    id: u64,
    square: u64,
}

impl simple::Source for Options {
    type Row = Row;
    // The host stores it with each checkpoint.
    type Position = u64;
    const KEY: &[&str] = &["id"];

    fn table(&self) -> String {
        "squares".into()
    }

    fn read(&mut self, done: &mut u64, most: usize) -> Result<Vec<Row>> {
        log::info!("reading after row {done}");
        let rows: Vec<_> = (*done + 1..=self.count).take(most).map(|id| Row { id, square: id * id }).collect();
        *done += rows.len() as u64;
        Ok(rows)
    }
}

#[test]
fn it_goes_on_from_a_position() {
    let rows = weir_sdk::testing::read_all(&mut Options { count: 3 }, &mut 2);
    assert_eq!(rows, Ok(vec![Row { id: 3, square: 9 }]));
}
