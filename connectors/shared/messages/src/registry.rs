//! A Confluent-style schema registry. A message is a zero byte, its schema's id, and the datum.

use serde::Deserialize;
use serde_json::{Value, json};
use weir_sdk::http::{Request, escape};
use weir_sdk::{Context, Error, Result};

const ENDPOINT: &str = "registry";
const MOST_REFERENCES: usize = 200;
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
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i64,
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

/// None if the subject has no schema in JSON.
pub fn latest(subject: &str) -> Result<Option<Value>> {
    let path = format!("subjects/{}/versions/latest", escape(subject));
    let answer = Request::new("GET", ENDPOINT, &path).send().map_err(in_registry)?;
    if answer.status == 404 {
        return Ok(None);
    }
    Ok(serde_json::from_str(&answer.json::<Stored>().map_err(in_registry)?.schema).ok())
}

/// None if it has no Avro schema of this id. That comes last, after those that define the names in it.
pub fn fetch(id: u32) -> Result<Option<Vec<Value>>> {
    let answer = Request::new("GET", ENDPOINT, &format!("schemas/ids/{id}")).send().map_err(in_registry)?;
    if answer.status == 404 {
        // A wrong URL would answer the same.
        return check().map(|()| None);
    }
    let mut schemas = Vec::new();
    gather(answer.json().map_err(in_registry)?, &mut Vec::new(), &mut schemas)?;
    Ok(schemas.into_iter().collect())
}

fn gather(stored: Stored, met: &mut Vec<Reference>, schemas: &mut Vec<Option<Value>>) -> Result<()> {
    for reference in stored.references {
        if met.contains(&reference) {
            continue;
        } else if met.len() == MOST_REFERENCES {
            return Err(in_registry(Error::data(format!("a schema has over {MOST_REFERENCES} references"))));
        }
        let path = format!("subjects/{}/versions/{}?deleted=true", escape(&reference.subject), reference.version);
        met.push(reference);
        gather(
            Request::new("GET", ENDPOINT, &path).send().and_then(|answer| answer.json()).map_err(in_registry)?,
            met,
            schemas,
        )?;
    }
    let is_avro = stored.kind.is_none_or(|kind| kind == "AVRO");
    schemas.push(if is_avro { serde_json::from_str(&stored.schema).ok() } else { None });
    Ok(())
}
