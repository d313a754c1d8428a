//! Runs a job: its [`workers`], the attempts of each, and the [`pipeline`] of threads in one attempt.

mod attempts;
pub mod pipeline;
pub mod setup;
pub mod workers;

pub use attempts::{RunOptions, TaskRunner};
pub use workers::run;
