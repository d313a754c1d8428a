//! `host import`

use weir_contract::Result;

use super::JobFileArguments;
use crate::Exit;
use crate::terminal::show;

pub fn execute(arguments: JobFileArguments) -> Result<Exit> {
    show(arguments.imported(&arguments.variables()?)?.toml.trim_end()).map(|()| Exit::Done)
}
