//! Copies tables out of PostgreSQL, and into it. It speaks the protocol itself, over the `tcp` capability.

mod catalog;
mod login;
mod loose;
mod session;
mod settings;
mod silence;
mod sink;
mod source;
mod special;
mod wire;
mod zone;

use weir_sdk::Connector;

/// The name under which PostgreSQL's own descriptions ride in a table's metadata.
const SYSTEM: &str = "postgres";
const PORT: u16 = 5432;

weir_sdk::export!(
    Connector::new("postgres", "Copies tables out of PostgreSQL, and into it")
        .scheme("postgres", PORT)
        .scheme("postgresql", PORT)
        .source::<source::Planner, source::Reader>()
        .mirrors()
        .sink::<sink::Writer, sink::Committer>()
);
