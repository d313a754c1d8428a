//! A sink that writes rows to the standard output.

use schemars::JsonSchema;
use serde::Deserialize;
use weir_formats::{csv, json};
use weir_sdk::grid::grid;
use weir_sdk::sink::{Committer, TablePlan, Target, Writer};
use weir_sdk::{ChangeKind, Connector, Context, RecordBatch, Rejection, Result, Table, console};

weir_sdk::export!(Connector::new("print", "Writes rows to the standard output").prints().sink::<Printer, Printer>());

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Format {
    Table,
    Json,
    Csv,
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// The default is "table" on a terminal, and else "json": one object on each line.
    #[schemars(extend("x-tunable" = true))]
    format: Option<Format>,
    /// Begin each JSON object with a member of this name that names its table.
    #[schemars(extend("x-tunable" = true))]
    table_field: Option<String>,
}

struct Printer {
    default_format: Format,
    /// The table whose CSV header was printed last.
    headed: Option<u32>,
}

impl Writer for Printer {
    type Options = Options;

    fn open(_: Options, _: &Context) -> Result<Self> {
        Ok(Self { default_format: if console::is_terminal() { Format::Table } else { Format::Json }, headed: None })
    }

    fn define(&mut self, _: &Target<Options>) -> Result<()> {
        self.headed = None;
        Ok(())
    }

    fn write(&mut self, target: &Target<Options>, rows: RecordBatch) -> Result<Vec<Rejection>> {
        let (table, mut text) = (&target.table, Vec::new());
        match target.options.format.unwrap_or(self.default_format) {
            Format::Table => {
                text = format!("{}\n{}\n", table.name().to_string().escape_debug(), grid(table, &[rows])).into_bytes()
            }
            Format::Json => {
                let name = table.name().to_string();
                json::write_lines(table, &rows, target.options.table_field.as_deref().zip(Some(&*name)), &mut text);
            }
            Format::Csv => {
                if self.headed.replace(target.id) != Some(target.id) {
                    csv::write_header(table, b',', &mut text);
                }
                csv::write_rows(table, &rows, b',', &mut text);
            }
        }
        console::write(&text).map(|()| Vec::new())
    }
}

impl Committer for Printer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        Writer::open(options, context)
    }

    fn plan(&mut self, _: ChangeKind, _: &Target<Options>, _: Option<Table>) -> Result<TablePlan> {
        Ok(TablePlan { zero_dates: true, shows_at_once: true, ..TablePlan::default() })
    }
}
