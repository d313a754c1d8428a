use serde_json::{Map, Value};
use weir_sdk::record::RowReader;
use weir_sdk::sink::{Committable, Committer, Delivery, TablePlan, Target, Writer};
use weir_sdk::storage::Storage;
use weir_sdk::{ChangeKind, Context, Error, Operation, Operations, RecordBatch, Rejection, Result, Table, system};

use crate::{Flaw, Options};

const STAGED: &str = "staged";

/// Stages one table's changes as JSON lines, and publishes them in a folder of its name.
pub struct Lines {
    options: Options,
    /// Its id, name, and number of columns at first.
    table: Option<(u32, String, usize)>,
    lines: String,
}

impl Writer for Lines {
    type Options = Options;

    fn open(options: Options, _: &Context) -> Result<Self> {
        Ok(Self { options, table: None, lines: String::new() })
    }

    fn write(&mut self, Target { id, table, .. }: &Target<Options>, rows: RecordBatch) -> Result<Vec<Rejection>> {
        let has = |flaw| self.options.has(flaw);
        let &mut (.., width) = self.table.get_or_insert((*id, table.name().table.clone(), table.columns().len()));
        let reader = RowReader::new(table, &rows);
        let operations = Operations::of(table, &rows);
        for number in 0..rows.num_rows() - usize::from(has(Flaw::DropsLastRow)) {
            let row: Map<String, Value> = reader.get(number).map_err(|misfit| Error::internal(misfit.cause))?;
            let mut row =
                Map::from_iter(row.into_iter().take(if has(Flaw::KeepsOldColumns) { width } else { usize::MAX }));
            row.insert("_op".into(), operations.get(number).name().into());
            match operations.get(number) {
                Operation::UpdateBefore | Operation::UpdateAfter if has(Flaw::IgnoresUpdates) => {}
                Operation::Delete if has(Flaw::IgnoresDeletes) => {}
                _ => self.lines += &format!("{}\n", Value::from(row)),
            }
        }
        Ok(Vec::new())
    }

    fn prepare(&mut self, _: u64) -> Result<Vec<Committable>> {
        let Some((id, name, _)) = &self.table else { return Ok(Vec::new()) };
        let folder = if self.options.has(Flaw::ShowsRowsEarly) { name } else { STAGED };
        let path = format!("{folder}/{}.jsonl", system::random());
        Storage::main().put(&path, std::mem::take(&mut self.lines).as_bytes())?;
        Ok(vec![Committable::new(*id, &path)?])
    }
}

fn remove_all(folder: &str, spared: &[String]) -> Result<()> {
    let files = Storage::main().list(folder)?;
    files.iter().filter(|file| !spared.contains(&file.path)).try_for_each(|file| Storage::main().delete(&file.path))
}

impl Committer for Lines {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        Writer::open(options, context)
    }

    fn plan(&mut self, _: ChangeKind, _: &Target<Options>, _: Option<Table>) -> Result<TablePlan> {
        Ok(TablePlan { delivery: Delivery::Staged, ..TablePlan::default() })
    }

    fn recover(&mut self, _: bool, keep: Vec<Committable>) -> Result<Vec<(u32, u64)>> {
        let kept = keep.iter().filter(|_| !self.options.has(Flaw::SweepsDecidedWork)).map(Committable::work);
        remove_all(STAGED, &kept.collect::<Result<Vec<_>>>()?).map(|()| Vec::new())
    }

    fn commit(&mut self, epoch: u64, targets: Vec<Target<Options>>, work: Vec<Committable>) -> Result<()> {
        let storage = Storage::main();
        let name = &targets[0].table.name().table;
        let published = format!("{name}/{epoch}.jsonl");
        if let Some(file) = storage.stat(&published)?
            && self.options.has(Flaw::CommitsTwice)
        {
            storage.put(&format!("{name}/{}.jsonl", system::random()), &storage.read_all(&file)?)?;
        }
        storage.rename(&work[0].work::<String>()?, &published).map(drop)
    }

    fn apply(&mut self, kind: ChangeKind, target: &Target<Options>) -> Result<()> {
        let empties = kind == ChangeKind::Truncate && !self.options.has(Flaw::IgnoresTruncate);
        if empties { remove_all(&target.table.name().table, &[]) } else { Ok(()) }
    }
}
