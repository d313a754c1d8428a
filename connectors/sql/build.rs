//! In the everyday build DataFusion is not optimised, and needs a larger stack for the deepest query that is allowed.

use std::env;

const EVERYDAY_STACK_BYTES: usize = 8 << 20;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is = |name: &str, value: &str| env::var(name).is_ok_and(|found| found == value);
    if is("CARGO_CFG_TARGET_ARCH", "wasm32") && is("PROFILE", "debug") {
        println!("cargo::rustc-link-arg-cdylib=-zstack-size={EVERYDAY_STACK_BYTES}");
    }
}
