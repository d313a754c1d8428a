//! Runs a connector's logic in ordinary unit tests.
//!
//! There, [`system`](crate::system) uses the machine's own clock and standard error, and [`console`](crate::console)
//! and [`http`](crate::http) use the stand-ins below. The other capabilities need the real host:
//! `host connector test` drives those.

use std::cell::RefCell;

use crate::builder::BatchBuilder;
use crate::record::{Record, RowWriter};
use crate::simple::{self, Source};
use crate::{Error, Result};

type Server = Box<dyn FnMut(&str, &str, &[u8]) -> (u16, String)>;

thread_local! {
    pub(crate) static PRINTED: RefCell<Vec<u8>> = RefCell::default();
    pub(crate) static SERVER: RefCell<Option<Server>> = RefCell::default();
}

/// Reads a simple source from a position to its end, two rows at a time. The position is stored and loaded between
/// the reads, as in a checkpoint. It fails if a row does not fit its columns.
pub fn read_all<S: Source>(source: &mut S, position: &mut S::Position) -> Result<Vec<S::Row>> {
    crate::system::start();
    let (table, mut all) = (simple::table_of(source)?, Vec::new());
    let (writer, mut batch) = (RowWriter::new(&table), BatchBuilder::new(&table, 0)?);
    while let Some(rows) = simple::read_page(source, position, 2)? {
        rows.iter().try_for_each(|row| push(&writer, row, &mut batch))?;
        *position = crate::stored::load(&crate::stored::store(position)?)?;
        all.extend(rows);
    }
    Ok(all)
}

fn push(writer: &RowWriter, row: &impl Record, batch: &mut BatchBuilder) -> Result<()> {
    writer.push(row, batch).map_err(|misfit| Error::data(misfit.cause).within(misfit.column.unwrap_or_default()))
}

/// Takes what this thread has written to the [`console`](crate::console).
///
/// ```
/// weir_sdk::console::write(b"hello\n")?;
/// assert_eq!(weir_sdk::testing::printed(), "hello\n");
/// # weir_sdk::Result::<()>::Ok(())
/// ```
pub fn printed() -> String {
    String::from_utf8_lossy(&PRINTED.take()).into_owned()
}

/// Answers this thread's HTTP requests.
/// The server gets the method, the path and the body, and gives a status and a body.
///
/// ```
/// weir_sdk::testing::answer_http(|_, path, _| (200, format!("[\"{path}\"]")));
/// let paths: Vec<String> = weir_sdk::http::Request::get("items?page=2").send()?.json()?;
/// assert_eq!(paths, ["items?page=2"]);
/// # weir_sdk::Result::<()>::Ok(())
/// ```
pub fn answer_http(server: impl FnMut(&str, &str, &[u8]) -> (u16, String) + 'static) {
    SERVER.set(Some(Box::new(server)));
}
