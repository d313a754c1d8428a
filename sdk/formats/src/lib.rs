//! Text formats that Weir's connectors share.

pub mod avro;
pub mod columns;
pub mod csv;
pub mod infer;
pub mod input;
pub mod json;
pub mod mysql_type;
pub mod number;
pub mod time;
pub mod value;
