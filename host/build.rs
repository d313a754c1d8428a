//! Builds the bundled connectors for WebAssembly, so that `src/bundled.rs` can embed them.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-unknown-unknown";
const PROFILE: &str = "component";

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["connectors", "sdk", "wit", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    println!("cargo::rerun-if-env-changed=RUSTC_WORKSPACE_WRAPPER");
    let mut names = Vec::new();
    for entry in fs::read_dir(root.join("connectors"))? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    // Clippy links nothing, and so needs no connectors.
    if env::var("RUSTC_WORKSPACE_WRAPPER").is_ok_and(|wrapper| wrapper.contains("clippy")) {
        return Ok(names.iter().try_for_each(|name| fs::write(out.join(format!("{name}.wasm")), []))?);
    }

    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. Sharing the parent's own folder would deadlock.
    let target = out.ancestors().nth(4).ok_or("OUT_DIR is not in a target folder")?.join("connectors");
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .current_dir(&root)
        .args(["build", "--locked", "--target", TARGET, "--profile", PROFILE, "--target-dir"])
        .arg(&target);
    cargo.args(names.iter().map(|name| format!("--package=weir-{name}")));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128");
    for for_this_machine in ["RUSTC_WORKSPACE_WRAPPER", "CFLAGS", "CPPFLAGS"] {
        cargo.env_remove(for_this_machine);
    }
    if !cargo.status()?.success() {
        return Err(format!("the connectors did not build. `make build` installs the {TARGET} target and clang").into());
    }
    for name in names {
        let wasm = fs::read(target.join(TARGET).join(PROFILE).join(format!("weir_{name}.wasm")))?;
        check_imports(&name, &wasm)?;
        fs::write(out.join(format!("{name}.wasm")), wasm)?;
    }
    Ok(())
}

/// A dependency that wants JavaScript or WASI would otherwise fail only when a user loads it.
fn check_imports(name: &str, wasm: &[u8]) -> Result<(), Box<dyn Error>> {
    for payload in wasmparser::Parser::new(0).parse_all(wasm) {
        let wasmparser::Payload::ImportSection(imports) = payload? else { continue };
        for import in imports.into_imports() {
            let module = import?.module;
            if !module.starts_with("weir:") {
                return Err(format!("the connector {name} imports {module}, which is not in Weir's contract").into());
            }
        }
    }
    Ok(())
}
