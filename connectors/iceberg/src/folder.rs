//! Tables without a catalog: whoever creates the next `vN.metadata.json` has committed.

use serde_json::{Value, json};
use weir_lakehouse::Place;
use weir_lakehouse::path::split;
use weir_sdk::storage::{Object, Storage};
use weir_sdk::{Error, Result, system};

use crate::metadata::{Metadata, items};

pub const DELETES_OLD: &str = "write.metadata.delete-after-commit.enabled";
const HINT: &str = "metadata/version-hint.text";

fn name_of(version: u64) -> String {
    format!("metadata/v{version}.metadata.json")
}

/// The table's folder, if the path is that of any metadata file.
pub fn of_metadata(path: &str) -> Option<&str> {
    let (folder, name) = split(path);
    Some(split(folder))
        .filter(|(_, last)| *last == "metadata" && name.contains(".metadata.json"))
        .map(|(table, _)| table)
}

/// The table's folder and the version, if the path is that of a metadata file.
fn parse_path(path: &str) -> Option<(&str, u64)> {
    let (folder, name) = split(path);
    let (table, _) = Some(split(folder)).filter(|(_, last)| *last == "metadata")?;
    Some((table, name.strip_prefix('v')?.strip_suffix(".metadata.json")?.parse().ok()?))
}

/// The table's folder, if the path is that of a metadata file as a catalog names it.
fn of_catalog(path: &str) -> Option<&str> {
    let (folder, name) = split(path);
    let (number, rest) = name.split_once('-').filter(|_| name.ends_with(".metadata.json"))?;
    let is_numbered = number.bytes().all(|byte| byte.is_ascii_digit()) && rest.find('.') == Some(36);
    Some(split(folder)).filter(|(_, last)| is_numbered && *last == "metadata").map(|(table, _)| table)
}

pub fn needs_catalog() -> Error {
    Error::config(
        "only its catalog knows which of its metadata is current: set endpoints.catalog.url or endpoints.metastore.url",
    )
}

/// Whether the table was committed without a catalog.
pub fn has_hint(place: &Place) -> Result<bool> {
    Ok(Storage::main().stat(&place.path(HINT))?.is_some())
}

/// Oldest first.
pub fn versions(place: &Place) -> Result<Vec<(u64, Object)>> {
    let files = Storage::main().list(&place.path("metadata"))?.into_iter();
    if files.as_slice().iter().any(|file| of_catalog(&file.path).is_some()) {
        return Err(needs_catalog());
    }
    if files
        .as_slice()
        .iter()
        .any(|file| file.path.ends_with(".gz.metadata.json") || file.path.ends_with(".metadata.json.gz"))
    {
        return Err(Error::config("its metadata is compressed, which Weir reads only through a catalog"));
    }
    let mut versions: Vec<_> = files.filter_map(|file| Some((parse_path(&file.path)?.1, file))).collect();
    versions.sort_by_key(|(version, _)| *version);
    Ok(versions)
}

pub fn read(object: &Object) -> Result<Metadata> {
    let bytes = Storage::main().read_all(object)?;
    let document = match object.path.ends_with(".gz.metadata.json") {
        true => serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(&bytes[..]))),
        false => serde_json::from_slice(&bytes),
    };
    Metadata(document.map_err(|_| Error::data(format!("{} is damaged", object.path)))?).validated()
}

pub fn create(place: &Place, metadata: &Metadata) -> Result<()> {
    Storage::main().put_new(&place.path(&name_of(1)), metadata.0.to_string().as_bytes()).map(drop)
}

fn kept_versions(metadata: &Metadata) -> usize {
    metadata.property("write.metadata.previous-versions-max").and_then(|text| text.parse().ok()).unwrap_or(100).max(1)
}

/// The metadata that follows `old`, which is in `file`.
pub fn successor(old: &Metadata, file: &str, updates: &[Value]) -> Metadata {
    let mut new = old.clone();
    updates.iter().for_each(|update| new.apply(update));
    new.push("metadata-log", json!({ "timestamp-ms": old.number("last-updated-ms"), "metadata-file": file }));
    let log = items(&new.0["metadata-log"]);
    new.0["metadata-log"] = log[log.len().saturating_sub(kept_versions(old))..].into();
    new.0["last-updated-ms"] = old.number("last-updated-ms").max(system::now() / 1000).into();
    new
}

/// False if another writer came first.
pub fn commit(place: &Place, version: u64, old: &Metadata, updates: &[Value]) -> Result<bool> {
    let new = successor(old, &format!("{}/{}", place.url(), name_of(version)), updates);
    // The next name is free again once later commits have cleaned it away.
    let is_recent = Storage::main().stat(&place.path(&name_of(version)))?.is_some();
    Ok(is_recent && Storage::main().put_new(&place.path(&name_of(version + 1)), new.0.to_string().as_bytes())?)
}

/// Points the hint at the newest version, and removes the oldest.
pub fn after_commit(place: &Place, versions: &[(u64, Object)], metadata: &Metadata) -> Result<()> {
    let storage = Storage::main();
    let newest = versions.last().map_or(0, |(version, _)| *version).to_string();
    let hint = storage.stat(&place.path(HINT))?.and_then(|hint| storage.read_all(&hint).ok());
    if hint.as_deref() != Some(newest.as_bytes()) {
        system::ensure_owner()?;
        // Hadoop's checksum of the old hint.
        storage.delete(&place.path("metadata/.version-hint.text.crc"))?;
        storage.put(&place.path(HINT), newest.as_bytes())?;
    }
    let deletes = metadata.flag(DELETES_OLD, false);
    let old = &versions[..if deletes { versions.len().saturating_sub(kept_versions(metadata) + 1) } else { 0 }];
    old.iter().try_for_each(|(_, file)| storage.delete(&file.path))
}
