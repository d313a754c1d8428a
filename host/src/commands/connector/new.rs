//! `host connector new`

use std::fs;
use std::path::{Path, PathBuf};

use weir_contract::{Error, Result};

use crate::Exit;
use crate::terminal::show;

/// The SDK's files by their paths, which the build script gathers. It is not published, so each project gets a copy.
static SDK: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sdk.rs"));
/// A crate can't have the name of one that it depends on, or of one of Rust's own.
const TAKEN: [&str; 11] =
    ["weir_sdk", "weir_contract", "serde", "serde_json", "schemars", "std", "core", "alloc", "test", "crate", "self"];

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    Source,
    Transform,
    Sink,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// The new folder, whose last part names the connector
    name: PathBuf,
    /// What it does in a job
    #[arg(long)]
    role: Role,
}

macro_rules! template {
    ($file:literal) => {
        include_str!(concat!("../../../templates/", $file))
    };
}

fn connector_name(folder: &Path) -> Result<&str> {
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
    if !name.starts_with(|c: char| c.is_ascii_lowercase()) || !name.chars().all(is_plain) || name.len() > 64 {
        return Err(Error::config(
            "a connector's name begins with a letter, and has up to 64 of a to z, 0 to 9, - and _",
        ));
    } else if TAKEN.contains(&name.replace('-', "_").as_str()) {
        return Err(Error::config(format!("Rust needs the name {name} for something else: choose another")));
    }
    Ok(name)
}

pub fn execute(Arguments { name: folder, role }: Arguments) -> Result<Exit> {
    let name = connector_name(&folder)?;
    if fs::read_dir(&folder).map_or(folder.exists(), |mut entries| entries.next().is_some()) {
        return Err(Error::config(format!("{} is there already, and is no empty folder", folder.display())));
    }
    let (code, job) = match role {
        Role::Source => (template!("source.rs"), template!("source.toml")),
        Role::Transform => (template!("transform.rs"), template!("transform.toml")),
        Role::Sink => (template!("sink.rs"), template!("sink.toml")),
    };
    let own = [
        ("src/lib.rs", code),
        ("job.toml", job),
        ("Cargo.toml", template!("manifest.toml")),
        (".cargo/config.toml", template!("cargo-config.toml")),
        ("README.md", template!("README.md")),
        (".gitignore", "/target\n.weir/\n"),
    ];
    let own =
        own.map(|(path, text)| (path, text.replace("{{name}}", name).replace("{{crate}}", &name.replace('-', "_"))));
    for (path, text) in own.iter().map(|(path, text)| (*path, text.as_str())).chain(SDK.iter().copied()) {
        let path = folder.join(path);
        let written = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, text));
        written.map_err(|error| Error::internal(format!("can't write {}: {error}", path.display())))?;
    }
    show(format_args!(
        "Made {0}, whose code is in src/lib.rs. Next:\n  cd {0}\n  cargo build\n  host run job.toml\n  host connector test job.toml",
        folder.display()
    ))?;
    Ok(Exit::Done)
}
