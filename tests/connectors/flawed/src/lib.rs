//! A source, transform and sink that keep every promise of the contract, but for the one that `flaw` names.

mod sink;
mod source;
mod transform;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_sdk::Connector;

weir_sdk::export!(
    Connector::new("flawed", "Breaks one promise")
        .source::<source::Numbers, source::Numbers>()
        .transform::<transform::Counter>()
        .sink::<sink::Lines, sink::Lines>()
);

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Flaw {
    RepeatsKeys,
    IgnoresBudget,
    StoresPositionEarly,
    StoresPositionLate,
    ForgetsPlan,
    CountsBatches,
    ForgetsState,
    IgnoresUpdates,
    IgnoresDeletes,
    NeedsInput,
    RestartsAtNewColumn,
    DropsLastRow,
    SweepsDecidedWork,
    CommitsTwice,
    ShowsRowsEarly,
    KeepsOldColumns,
    IgnoresTruncate,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Options {
    flaw: Option<Flaw>,
}

impl Options {
    fn has(self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }
}
