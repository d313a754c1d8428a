use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_sdk::{Connector, Result, simple};

weir_sdk::export!(Connector::new("{{name}}", "Greets each name").simple_transform::<Options>());

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// What goes before the name.
    greeting: String,
}

/// The columns that it reads.
#[derive(Deserialize, JsonSchema)]
struct Input {
    name: Option<String>,
}

/// The columns that it adds or replaces. The others pass unchanged.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
struct Output {
    message: String,
}

impl simple::Transform for Options {
    type Input = Input;
    type Output = Output;

    // None drops the row.
    fn apply(&self, row: Input) -> Result<Option<Output>> {
        Ok(row.name.map(|name| Output { message: format!("{}, {name}", self.greeting) }))
    }
}

#[test]
fn it_greets_a_name() {
    let output = simple::Transform::apply(&Options { greeting: "Hi".into() }, Input { name: Some("you".into()) });
    assert_eq!(output, Ok(Some(Output { message: "Hi, you".into() })));
}
