//! Iceberg's REST catalog.

use std::collections::HashMap;

use serde_json::{Value, json};
use weir_lakehouse::path::has_vended_keys;
use weir_sdk::http::{Request, Response, escape};
use weir_sdk::{Context, Error, Result, TableName};

use crate::metadata::{Metadata, items};

const ENDPOINT: &str = "catalog";
const NOT_FOUND: u16 = 404;
const CONFLICT: u16 = 409;

#[derive(Clone)]
pub struct Catalog {
    /// Begins each path.
    prefix: String,
    /// Stands between a namespace's levels, as a URL has it.
    separator: String,
    /// The levels of each nested namespace that was listed, by its name with dots.
    nested: HashMap<String, Vec<String>>,
    /// The host takes a table's keys from the answer that loads it.
    vends_keys: bool,
}

fn within(error: Error) -> Error {
    error.within("the catalog")
}

fn send(method: &str, path: &str, body: Option<Value>) -> Result<Response> {
    let request = Request::new(method, ENDPOINT, path);
    match body {
        Some(body) => request.json(&body)?.send().map_err(within),
        None => request.send().map_err(within),
    }
}

/// None if the status is the `expected` failure.
fn call(method: &str, path: &str, body: Option<Value>, expected: u16) -> Result<Option<Response>> {
    let response = send(method, path, body)?;
    (response.status != expected).then(|| response.success().map_err(within)).transpose()
}

fn get(path: &str) -> Result<Value> {
    send("GET", path, None)?.json().map_err(within)
}

/// The items of every page.
fn list(path: &str, key: &str) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    let mut page = get(path)?;
    loop {
        all.extend_from_slice(items(&page[key]));
        let Some(token) = page["next-page-token"].as_str().filter(|token| !token.is_empty()) else { return Ok(all) };
        page = get(&format!("{path}{}pageToken={}", if path.contains('?') { '&' } else { '?' }, escape(token)))?;
    }
}

impl Catalog {
    /// None if the job names none.
    pub fn connect(context: &Context, warehouse: Option<&str>) -> Result<Option<Self>> {
        if !context.endpoints.contains_key(ENDPOINT) {
            return warehouse.map_or(Ok(None), |_| Err(Error::config("`warehouse` needs endpoints.catalog.url")));
        }
        let config = get(&format!(
            "v1/config{}",
            warehouse.map(|name| format!("?warehouse={}", escape(name))).unwrap_or_default()
        ))?;
        let prefix = config["overrides"]["prefix"].as_str().or(config["defaults"]["prefix"].as_str());
        let prefix = format!("v1/{}", prefix.unwrap_or_default()).trim_end_matches('/').to_owned();
        let separator = config["overrides"]["namespace-separator"].as_str().unwrap_or("%1F").to_owned();
        Ok(Some(Self { prefix, separator, nested: HashMap::new(), vends_keys: has_vended_keys(context) }))
    }

    fn namespace(&self, database: &str) -> String {
        let joined =
            |levels: &Vec<String>| Vec::from_iter(levels.iter().map(|level| escape(level))).join(&self.separator);
        self.nested.get(database).map_or_else(|| escape(database), joined)
    }

    fn tables_path(&self, database: &str) -> String {
        format!("{}/namespaces/{}/tables", self.prefix, self.namespace(database))
    }

    fn path(&self, name: &TableName) -> String {
        format!("{}/{}", self.tables_path(&name.database), escape(&name.table))
    }

    /// A nested namespace counts as a database with dots in its name.
    pub fn tables(&mut self, is_left_out: impl Fn(&str) -> bool) -> Result<Vec<TableName>> {
        let mut names = Vec::new();
        let mut waiting = list(&format!("{}/namespaces", self.prefix), "namespaces")?;
        while let Some(namespace) = waiting.pop() {
            let levels = Vec::from_iter(items(&namespace).iter().filter_map(|level| Some(level.as_str()?.to_owned())));
            let database = levels.join(".");
            if is_left_out(&database)
                || self.nested.insert(database.clone(), levels.clone()).is_some_and(|known| known == levels)
            {
                continue;
            }
            let tables = list(&self.tables_path(&database), "identifiers")?;
            names.extend(tables.iter().filter_map(|table| Some(TableName::new(&database, table["name"].as_str()?))));
            let children =
                list(&format!("{}/namespaces?parent={}", self.prefix, self.namespace(&database)), "namespaces")?;
            waiting.extend(children.into_iter().filter(|child| items(child).len() > levels.len()));
        }
        names.sort();
        Ok(names)
    }

    pub fn load(&self, name: &TableName) -> Result<Option<Metadata>> {
        let request = Request::new("GET", ENDPOINT, &self.path(name));
        let request =
            if self.vends_keys { request.header("X-Iceberg-Access-Delegation", "vended-credentials") } else { request };
        let response = request.send().map_err(within)?;
        if response.status == NOT_FOUND {
            return Ok(None);
        }
        let mut table: serde_json::Map<String, Value> = response.json().map_err(within)?;
        Metadata(table.remove("metadata").unwrap_or_default()).validated().map(Some)
    }

    pub fn create(&self, name: &TableName, metadata: &Metadata) -> Result<()> {
        let namespaces = format!("{}/namespaces", self.prefix);
        if call("GET", &format!("{namespaces}/{}", escape(&name.database)), None, NOT_FOUND)?.is_none() {
            call("POST", &namespaces, Some(json!({ "namespace": [name.database], "properties": {} })), CONFLICT)?;
        }
        let mut properties = metadata.0["properties"].clone();
        properties["format-version"] = "2".into();
        let request = json!({
            "name": name.table, "location": metadata.location(), "schema": metadata.schema(),
            "partition-spec": metadata.0["partition-specs"][0], "properties": properties,
        });
        call("POST", &self.tables_path(&name.database), Some(request), CONFLICT).map(drop)
    }

    /// False if another writer came first.
    pub fn commit(&self, name: &TableName, old: &Metadata, updates: &[Value]) -> Result<bool> {
        let snapshot = old.current_snapshot()?.map(|snapshot| &snapshot["snapshot-id"]);
        let requirements = json!([
            { "type": "assert-table-uuid", "uuid": old.0["table-uuid"] },
            { "type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": snapshot },
            { "type": "assert-current-schema-id", "current-schema-id": old.0["current-schema-id"] },
            { "type": "assert-last-assigned-field-id", "last-assigned-field-id": old.0["last-column-id"] },
            { "type": "assert-default-spec-id", "default-spec-id": old.0["default-spec-id"] },
        ]);
        let response =
            send("POST", &self.path(name), Some(json!({ "requirements": requirements, "updates": updates })))?;
        // That is how older catalogs tell of a commit to another branch.
        let is_stale = response.status == 400
            && String::from_utf8_lossy(&response.body).contains("older than last sequence number");
        if response.status == CONFLICT || is_stale {
            Ok(false)
        } else {
            response.success().map(|_| true).map_err(within)
        }
    }

    /// Drops the table from the catalog, and leaves its files.
    pub fn remove(&self, name: &TableName) -> Result<()> {
        call("DELETE", &self.path(name), None, NOT_FOUND).map(drop)
    }
}
