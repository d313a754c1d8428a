//! A Confluent-style schema registry. A message is a zero byte, its schema's id, and the datum.

use serde::Deserialize;
use serde_json::{Value, json};
use weir_sdk::http::{Request, escape};
use weir_sdk::{Context, Error, Result};

const ENDPOINT: &str = "registry";
const CONTENT_TYPE: &str = "application/vnd.schemaregistry.v1+json";

#[derive(Deserialize)]
struct Registered {
    id: u32,
}

#[derive(Deserialize)]
struct Stored {
    schema: String,
    #[serde(rename = "schemaType")]
    kind: Option<String>,
}

fn in_registry(error: Error) -> Error {
    error.within("the schema registry")
}

pub fn require(context: &Context) -> Result<()> {
    let advice = || Error::config("the format \"avro\" needs a schema registry: set endpoints.registry.url");
    context.endpoints.get(ENDPOINT).map(drop).ok_or_else(advice)
}

/// Whether it answers, and takes the credentials.
pub fn check() -> Result<()> {
    Request::new("GET", ENDPOINT, "subjects").send().and_then(|answer| answer.success()).map(drop).map_err(in_registry)
}

/// Returns the bytes that begin each message.
pub fn register(subject: &str, schema: &Value) -> Result<[u8; 5]> {
    let body = serde_json::to_vec(&json!({ "schema": schema.to_string() }))?;
    let request =
        Request::new("POST", ENDPOINT, &format!("subjects/{}/versions", escape(subject))).body(CONTENT_TYPE, body);
    let Registered { id } =
        request.send().and_then(|answer| answer.json()).map_err(|error| in_registry(error.within(subject)))?;
    let [a, b, c, d] = id.to_be_bytes();
    Ok([0, a, b, c, d])
}

/// None if it has no Avro schema of this id.
pub fn fetch(id: u32) -> Result<Option<Value>> {
    let answer = Request::new("GET", ENDPOINT, &format!("schemas/ids/{id}")).send().map_err(in_registry)?;
    if answer.status == 404 {
        // A wrong URL would answer the same.
        return check().map(|()| None);
    }
    let Stored { schema, kind } = answer.json().map_err(in_registry)?;
    Ok(serde_json::from_str(&schema).ok().filter(|_| kind.is_none_or(|kind| kind == "AVRO")))
}
