//! What a job stores for itself: checkpoints, rejected rows, and the requests of other commands.

pub mod checkpoint;
pub mod rejects;
pub mod requests;
pub mod time_zone;
