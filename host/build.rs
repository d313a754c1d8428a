//! Builds the bundled connectors for WebAssembly and gathers the SDK's files, so that the binary can carry both.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-unknown-unknown";
const PROFILE: &str = "component";
/// The connector that is a workspace of its own.
const APART: &str = "sql";

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("..");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    for input in ["connectors", "sdk", "wit", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    println!("cargo::rerun-if-env-changed=RUSTC_WORKSPACE_WRAPPER");
    fs::write(out.join("sdk.rs"), format!("&{:?}", sdk_files(&root)?))?;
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
    let packages = names.iter().filter(|name| *name != APART).map(|name| format!("--package=weir-{name}"));
    build(&root, &target, packages)?;
    build(&root.join("connectors").join(APART), &target, [])?;
    for name in names {
        let wasm = fs::read(target.join(TARGET).join(PROFILE).join(format!("weir_{name}.wasm")))?;
        check_imports(&name, &wasm)?;
        fs::write(out.join(format!("{name}.wasm")), wasm)?;
    }
    Ok(())
}

fn build(workspace: &Path, target: &Path, packages: impl IntoIterator<Item = String>) -> Result<(), Box<dyn Error>> {
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo.current_dir(workspace).args(["build", "--locked", "--target", TARGET, "--profile", PROFILE, "--target-dir"]);
    cargo.arg(target).args(packages);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+simd128\x1f--cfg=getrandom_backend=\"custom\"");
    for for_this_machine in ["RUSTC_WORKSPACE_WRAPPER", "CFLAGS", "CPPFLAGS"] {
        cargo.env_remove(for_this_machine);
    }
    if !cargo.status()?.success() {
        return Err(format!("the connectors did not build. `make build` installs the {TARGET} target and clang").into());
    }
    Ok(())
}

/// What a new connector's project gets: the two crates in a workspace of their own, and the versions that were tested.
fn sdk_files(root: &Path) -> Result<Vec<(String, String)>, Box<dyn Error>> {
    let manifest = fs::read_to_string(root.join("Cargo.toml"))?;
    let shared = manifest.find("[workspace.package]").zip(manifest.find("[workspace.lints.clippy]"));
    let shared = shared.map(|(start, end)| &manifest[start..end]).ok_or("Cargo.toml lacks a section")?;
    let mut files = vec![
        ("weir/Cargo.toml".into(), format!("[workspace]\nresolver = \"3\"\nmembers = [\"sdk\", \"wit\"]\n\n{shared}")),
        ("Cargo.lock".into(), fs::read_to_string(root.join("Cargo.lock"))?),
    ];
    let mut paths = Vec::from(["LICENSE", "sdk/Cargo.toml", "sdk/src", "wit"].map(PathBuf::from));
    while let Some(path) = paths.pop() {
        if root.join(&path).is_dir() {
            for entry in fs::read_dir(root.join(&path))? {
                paths.extend(
                    Some(entry?.file_name())
                        .filter(|name| !name.as_encoded_bytes().starts_with(b"."))
                        .map(|name| path.join(name)),
                );
            }
        } else {
            files.push((format!("weir/{}", path.display()), fs::read_to_string(root.join(path))?));
        }
    }
    files.sort();
    Ok(files)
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
