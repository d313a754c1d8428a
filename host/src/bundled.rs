//! The connectors that `build.rs` built.

use weir_engine::sandbox::Bundled;

macro_rules! bundled {
    ($name:literal $(, $alias:literal)*) => {
        Bundled { names: &[$name $(, $alias)*], wasm: include_bytes!(concat!(env!("OUT_DIR"), "/", $name, ".wasm")) }
    };
}

pub static CONNECTORS: &[Bundled] = &[
    bundled!("mysql"),
    bundled!("postgres", "postgresql"),
    bundled!("kafka"),
    bundled!("pulsar"),
    bundled!("files", "s3", "hdfs"),
    bundled!("hudi"),
    bundled!("iceberg"),
    bundled!("sql"),
    bundled!("mask"),
    bundled!("generate"),
    bundled!("print"),
    bundled!("discard"),
];
