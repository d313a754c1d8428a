//! Keeps how far a cutover has come, since a target with triggers or with the application's rows must not be mended.

use serde::{Deserialize, Serialize};
use weir_capabilities::Waiter;
use weir_contract::{Error, Result};
use weir_engine::job::Place;

use super::Activity;

pub const FILE: &str = "cutover";
const VERSION: u32 = 1;

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Progress {
    Unbegun,
    /// The target may have its triggers. The job had read this much before it got them.
    Begun(Activity),
}

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    run: String,
    progress: Progress,
}

pub fn read(place: &Place, run: &str) -> Result<Progress> {
    let waiter = &mut Waiter::default();
    let Some(file) = place.store.stat(waiter, &place.path(FILE))? else { return Ok(Progress::Unbegun) };
    let record = serde_json::from_slice::<Record>(&place.store.read(waiter, &file, 0, file.size)?);
    let record = record.ok().filter(|record| record.version == VERSION);
    let record =
        record.ok_or_else(|| Error::config(format!("{} is damaged, or of a later release", place.locate(FILE))))?;
    Ok(if record.run == run { record.progress } else { Progress::Unbegun })
}

pub fn write(place: &Place, run: &str, progress: Progress) -> Result<()> {
    let waiter = &mut Waiter::default();
    let mut upload = place.store.create(&place.path(FILE))?;
    upload.write(waiter, &serde_json::to_vec(&Record { version: VERSION, run: run.to_owned(), progress })?)?;
    upload.finish(waiter)
}
