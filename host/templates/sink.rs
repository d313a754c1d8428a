use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use weir_sdk::simple::{self, Change};
use weir_sdk::{Connector, Result, Table, console};

weir_sdk::export!(Connector::new("{{name}}", "Prints each change").prints().simple_sink::<Options>());

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// What begins each line.
    #[serde(default)]
    prefix: String,
}

impl Options {
    fn line(&self, change: &Change<Value>) -> String {
        match change {
            Change::Put(row) => format!("{}put {row}\n", self.prefix),
            Change::Delete(row) => format!("{}delete {row}\n", self.prefix),
        }
    }
}

impl simple::Sink for Options {
    // A struct of your own would take just the columns that it names.
    type Row = Value;

    // After a failure, the changes since the last checkpoint come again.
    fn write(&mut self, _table: &Table, changes: Vec<Change<Value>>) -> Result<()> {
        console::write(changes.iter().map(|change| self.line(change)).collect::<String>().as_bytes())
    }
}

#[test]
fn it_shows_a_delete() {
    let line = Options { prefix: "> ".into() }.line(&Change::Delete(serde_json::json!({ "id": 1 })));
    assert_eq!(line, "> delete {\"id\":1}\n");
}
