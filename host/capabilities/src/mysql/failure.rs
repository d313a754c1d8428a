//! Which of the driver's errors are worth another try.

use mysql_async::{DriverError, Error as DriverFailure, IoError};
use weir_contract::{Error, ErrorClass};

use super::MysqlUrl;
use crate::bindings::weir::connector::mysql::Failure;
use crate::innermost;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { code: 0, error: error.into() }
    }
}

fn class_of(code: u16) -> ErrorClass {
    match code {
        // Too many connections, shutdown, a cut connection, a killed query.
        1040 | 1053 | 1152 | 1158..=1161 | 1203 | 1226 | 1317 | 1927 | 3169 | 4031 => ErrorClass::Transient,
        // Lock waits, deadlocks, a table altered meanwhile.
        1205 | 1213 | 1412 | 1615 | 3572 => ErrorClass::Transient,
        // Out of threads, statements or transactions; offline; rolled back by its group.
        1135 | 1461 | 1637 | 3032 | 3101 | 3168 => ErrorClass::Transient,
        // Read-only, as during a failover.
        1290 | 1792 | 1836 => ErrorClass::Transient,
        // Out of disk or memory.
        3 | 1021 | 1026 | 1030 | 1037 | 1038 | 1041 | 1114 | 1197 => ErrorClass::Internal,
        _ => ErrorClass::Config,
    }
}

pub(super) fn failure(error: DriverFailure) -> Failure {
    match error {
        DriverFailure::Server(error) => {
            let message = format!("{} (MySQL error {})", error.message, error.code);
            Failure { code: error.code, error: Error::new(class_of(error.code), message).into() }
        }
        DriverFailure::Io(_) | DriverFailure::Driver(DriverError::ConnectionClosed | DriverError::PacketOutOfOrder) => {
            Error::transient(format!("the connection to MySQL was lost: {}", innermost(&error))).into()
        }
        DriverFailure::Driver(
            DriverError::StmtParamsMismatch { .. } | DriverError::MixedParams | DriverError::Params(_),
        ) => Error::config("the SQL has a placeholder (? or :name) outside quotes").into(),
        other => Error::internal(format!("MySQL: {}", innermost(&other))).into(),
    }
}

pub(super) fn login_failure(error: DriverFailure, url: &MysqlUrl) -> Failure {
    let cause = innermost(&error);
    let refusal = match error {
        DriverFailure::Server(_) => {
            let mut failure = failure(error);
            let advice = match failure.code {
                1045 | 1524 => ": check the user and password, and whether the account requires TLS",
                3159 => ": set client.tls to \"required\"",
                _ => "",
            };
            failure.error.message = format!("{url} refused the login: {}{advice}", failure.error.message);
            return failure;
        }
        // The server picks any of its methods for a user that it does not know.
        DriverFailure::Driver(DriverError::UnknownAuthPlugin { name }) => Error::config(format!(
            "{url} asks for the login method {name}: check the user, who needs caching_sha2_password or mysql_native_password"
        )),
        DriverFailure::Driver(DriverError::NoClientSslFlagFromServer) => {
            Error::config(format!("{url} offers no TLS, which client.tls demands"))
        }
        DriverFailure::Io(IoError::Io(io)) if io.kind() == std::io::ErrorKind::UnexpectedEof => {
            Error::transient(format!("{url} closed the connection during the login"))
        }
        _ if matches!(error, DriverFailure::Io(IoError::Tls(_))) || crate::tls::is_refusal(&error) => {
            Error::config(format!(
                "TLS with {url} failed: {cause}: check client.tls and client.ca_file, or set client.verify = false to take any certificate"
            ))
        }
        _ => Error::transient(format!("can't connect to {url}: {cause}: check the host and port, and that MySQL runs")),
    };
    refusal.into()
}
