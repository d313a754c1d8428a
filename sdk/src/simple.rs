//! Sources, transforms and sinks that work on [serde structs](crate::record).
//!
//! The struct that implements one of these traits is also the connector's options: the job's keys fill it, and its
//! comments are the manual. Mark a field that is no option `#[serde(skip)]`, and set it in `open`.

mod sink;
mod source;
mod transform;

pub(crate) use sink::OpenSink;
pub use sink::{Change, Sink};
pub use source::Source;
pub(crate) use source::{SourcePlanner, SourceReader, read_page, table_of};
pub(crate) use transform::Mapper;
pub use transform::Transform;
