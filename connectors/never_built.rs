//! The target that Cargo asks of every package. `Cargo.toml` says why this package is never built.

fn main() {}
