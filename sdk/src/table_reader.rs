//! Turns the host's calls to read a table as it is now into calls of a source's and a sink's traits.

use crate::bindings::exports::weir::connector::table_reader;
use crate::bindings::weir::connector::types;
use crate::connector::Exported;
use crate::{Error, sink, source, system};

impl<T: Exported> table_reader::Guest for T {
    fn scan_source(context: String) -> Result<String, types::Error> {
        system::start();
        let openers = T::connector().source.ok_or_else(|| Error::config("the connector is no source"))?;
        Ok((openers.scan)(&serde_json::from_str(&context).map_err(Error::from)?)?)
    }

    fn scan_target(target: types::Target) -> Result<String, types::Error> {
        sink::scan(&target)
    }

    fn get(table: Vec<u8>, columns: Vec<String>, keys: Vec<Vec<String>>) -> Result<Vec<u8>, types::Error> {
        source::get(&table, &columns, &keys)
    }
}
