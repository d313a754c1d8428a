//! The bundled connectors that `connectors/Cargo.toml` lists, and their build for a release.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use serde::Deserialize;

const LIST: &str = "connectors/Cargo.toml";
const TARGET: &str = "wasm32-unknown-unknown";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Connector {
    #[serde(skip)]
    pub name: String,
    pub aliases: Vec<String>,
    profile: Option<String>,
}

impl Connector {
    fn release_profile(&self) -> &str {
        self.profile.as_deref().unwrap_or("component")
    }

    /// Where Cargo puts it for a release.
    pub fn file(&self, target: &Path) -> PathBuf {
        target.join(TARGET).join(self.release_profile()).join(format!("weir_{}.wasm", self.name.replace('-', "_")))
    }
}

pub fn list(root: &Path) -> Result<Vec<Connector>, Box<dyn Error>> {
    crate::watch(LIST);
    let manifest: toml::Table = fs::read_to_string(root.join(LIST))?.parse()?;
    let packages = manifest["dependencies"].as_table().ok_or("the list of connectors is no table")?;
    let mut connectors = Vec::new();
    for package in packages.keys() {
        let name = package.strip_prefix("weir-").ok_or_else(|| format!("{package} must begin with weir-"))?;
        let settings = manifest["package"]["metadata"]["connectors"].get(name).cloned();
        let settings: Option<Connector> = settings.map(toml::Value::try_into).transpose()?;
        connectors.push(Connector { name: name.to_owned(), ..settings.unwrap_or_default() });
    }
    Ok(connectors)
}

pub fn build(root: &Path, target: &Path, connectors: &[Connector]) -> Result<(), Box<dyn Error>> {
    for input in [".cargo", "connectors", "sdk"] {
        crate::watch(input);
    }
    for profile in BTreeSet::from_iter(connectors.iter().map(Connector::release_profile)) {
        let mut cargo = Command::new(env::var("CARGO")?);
        cargo.current_dir(root).args(["build", "--locked", "--target", TARGET, "--profile", profile]);
        cargo.arg("--target-dir").arg(target);
        for connector in connectors.iter().filter(|connector| connector.release_profile() == profile) {
            cargo.arg(format!("--package=weir-{}", connector.name));
        }
        // These are meant for this machine, and Rust's would take the place of those in .cargo/config.toml.
        for variable in ["CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER", "CFLAGS", "CPPFLAGS"] {
            cargo.env_remove(variable);
        }
        if !cargo.status()?.success() {
            return Err(
                format!("the connectors did not build. `make build` installs the {TARGET} target and clang").into()
            );
        }
    }
    for connector in connectors {
        check_imports(&connector.name, &fs::read(connector.file(target))?)?;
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
