//! Opens a session that writes, and learns what its server can do.

use weir_sdk::{Context, Error, Result, system};

use super::zones::Zones;
use crate::session::Session;

/// Beyond this, a round trip costs more than preparing a statement does.
const FAR_MICROS: i64 = 5_000;

/// What differs between servers.
pub struct Server {
    pub is_mariadb: bool,
    /// It takes `VALUES (...) AS new`, and warns of the older `VALUES(column)`.
    pub has_row_alias: bool,
    pub largest_packet: usize,
    pub allows_load: bool,
    pub is_read_only: bool,
    pub is_far: bool,
    pub zones: Zones,
}

/// In this mode, a value that the source holds, such as 0000-00-00, is no error.
pub const LENIENT_MODE: &str = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION";

/// In the session, a value that does not fit is an error.
pub fn open_session(checks_foreign_keys: bool, context: &Context) -> Result<(Session, Server)> {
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
