//! Text formats that Weir's connectors share.

pub mod avro;
pub mod csv;
pub mod infer;
pub mod input;
pub mod json;
pub mod mysql_type;
