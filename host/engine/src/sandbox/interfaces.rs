//! What a component imports and exports, and whether this host has that contract.

use std::collections::BTreeSet;

use wasmtime::Engine;
use wasmtime::component::Component;
use weir_contract::{Error, Result};

const PACKAGE: &str = "weir:connector/";
/// Of the WIT package. Only its last number may differ in a connector.
pub const CONTRACT_VERSION: &str = "0.1.0";

/// The capabilities that it imports, with "wasi" for any part of WASI.
pub(super) fn capabilities(name: &str, component: &Component, engine: &Engine) -> Result<BTreeSet<String>> {
    let shape = component.component_type();
    let own = |interface: &str| {
        let (part, version) = interface.strip_prefix(PACKAGE)?.split_once('@')?;
        Some((part.to_owned(), version.to_owned()))
    };
    let series = |version: &str| version.rsplit_once('.').map(|(series, _)| series.to_owned());
    let all = shape.imports(engine).chain(shape.exports(engine)).filter_map(|(interface, _)| own(interface));
    if let Some((_, version)) = all.into_iter().find(|(_, version)| series(version) != series(CONTRACT_VERSION)) {
        return Err(Error::config(format!(
            "{name} was built for version {version} of Weir's contract, and this host has {CONTRACT_VERSION}: \
             use a host and a connector of the same version"
        )));
    }
    let capability = |(interface, _): (&str, _)| match own(interface) {
        Some((part, _)) => Some(part).filter(|part| part != "types"),
        None => interface.starts_with("wasi:").then(|| "wasi".to_owned()),
    };
    Ok(shape.imports(engine).filter_map(capability).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_is_that_of_the_wit_package() {
        let package = format!("package weir:connector@{};", super::CONTRACT_VERSION);
        assert!(include_str!("../../../../wit/connector.wit").contains(&package));
    }
}
