//! The capabilities that a build may leave out, each behind the Cargo feature of its name.

use weir_contract::Error;

/// The feature that a URL needs, if any.
pub fn needed_by(url: &str) -> Option<&'static str> {
    let (scheme, _) = url.trim().split_once("://")?;
    match scheme.to_ascii_lowercase().as_str() {
        "hdfs" => Some("hdfs"),
        "kafka" => Some("kafka"),
        "pulsar" | "pulsar+ssl" => Some("pulsar"),
        _ => None,
    }
}

/// Says how to get a part of Weir that was not built.
pub fn lacking(part: &str) -> Error {
    Error::config(format!(
        "this build of Weir lacks {part}. In Weir's folder, `make run JOB=FILE` builds what a job needs, \
         and `make build` the whole product, as target/release/host"
    ))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::Value;

    use super::needed_by;
    use crate::{Access, Address, Endpoint};

    #[test]
    fn a_url_opens_unless_its_feature_is_off() {
        let cases = [
            ("kafka://127.0.0.1:1", "kafka", cfg!(feature = "kafka")),
            (" KAFKA://127.0.0.1:1", "kafka", cfg!(feature = "kafka")),
            ("pulsar://127.0.0.1:1", "pulsar", cfg!(feature = "pulsar")),
            ("pulsar+ssl://127.0.0.1:1", "pulsar", cfg!(feature = "pulsar")),
            ("hdfs://127.0.0.1:1/lake", "hdfs", cfg!(feature = "hdfs")),
        ];
        for (url, feature, is_built) in cases {
            assert_eq!(needed_by(url), Some(feature));
            let base = Path::new("");
            let opened =
                Address::parse(url, base).and_then(|at| Endpoint::open(&at, &Value::Null, Access::Write, base));
            match opened {
                Ok(_) => assert!(is_built, "{url}"),
                Err(error) => assert!(!is_built && error.message.contains("`make build`"), "{url}: {error}"),
            }
        }
    }

    #[test]
    fn other_urls_need_no_feature() {
        for url in ["kafka", "out/kafka://", "s3://hdfs/kafka", "mysql://kafka:pulsar@127.0.0.1"] {
            assert_eq!(needed_by(url), None, "{url}");
        }
    }
}
