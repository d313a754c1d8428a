//! The connectors of this build, which the build script lists.

use weir_engine::sandbox::{Bundled, Code};

pub static CONNECTORS: &[Bundled] = include!(concat!(env!("OUT_DIR"), "/connectors.rs"));
