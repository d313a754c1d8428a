//! Writes tables, each row once: by upserts where a key allows, and else in transactions that
//! commit with the checkpoint.

mod committer;
mod config;
mod create;
mod evolve;
mod fence;
mod fit;
mod json_numbers;
mod keyless;
mod landing;
mod load;
mod null_keys;
mod refusal;
mod statements;
mod writer;
mod zones;

pub use committer::Committer;
use weir_sdk::{Context, Error, Result, system};
pub use writer::Writer;
use zones::Zones;

use crate::session::Session;

/// Beyond this, a round trip costs more than preparing a statement does.
const FAR_MICROS: i64 = 5_000;

/// What differs between servers.
struct Server {
    is_mariadb: bool,
    /// It takes `VALUES (...) AS new`, and warns of the older `VALUES(column)`.
    has_row_alias: bool,
    largest_packet: usize,
    allows_load: bool,
    is_read_only: bool,
    is_far: bool,
    zones: Zones,
}

/// A value that the source holds, such as 0000-00-00, is no error.
const LENIENT_MODE: &str = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";

/// A value that does not fit is an error.
fn open_session(checks_foreign_keys: bool, context: &Context) -> Result<(Session, Server)> {
    let session = Session::open_for(
        context,
        &format!(
            "SET SESSION sql_mode = 'STRICT_ALL_TABLES,{LENIENT_MODE}', \
         autocommit = 1, unique_checks = 1, sql_notes = 1, explicit_defaults_for_timestamp = 1, foreign_key_checks = {}",
            u8::from(checks_foreign_keys)
        ),
    )?;
    let asked_at = system::now();
    let settings =
        session.show("SELECT @@version, @@max_allowed_packet, @@local_infile, @@read_only, @@binlog_format")?.concat();
    let is_far = system::now() - asked_at > FAR_MICROS;
    let [version, packet, local_infile, read_only, binlog_format] = &settings[..] else {
        return Err(Error::internal("the server did not give its settings"));
    };
    // Without gap locks, writers of different keys never wait for each other.
    if binlog_format != "STATEMENT" {
        session.run("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")?;
    }
    let numbers: Vec<u32> = version.split(['.', '-']).map_while(|number| number.parse().ok()).collect();
    let is_mariadb = version.contains("MariaDB");
    let server = Server {
        is_mariadb,
        has_row_alias: !is_mariadb && numbers >= vec![8, 0, 19],
        largest_packet: packet.parse().map_err(Error::internal)?,
        allows_load: ["1", "ON"].contains(&local_infile.as_str()),
        is_read_only: !["0", "OFF"].contains(&read_only.as_str()),
        is_far,
        zones: Zones::find(&session, context)?,
    };
    Ok((session, server))
}
