use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Error, Result};

/// State that lives in a checkpoint, as JSON under a version number.
///
/// ```
/// use serde_json::{Value, json};
/// use weir_sdk::{Result, Stored};
///
/// /// Version 1 was the page's number alone.
/// #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
/// struct Position {
///     page: u64,
///     row: u64,
/// }
///
/// impl Stored for Position {
///     const VERSION: u32 = 2;
///
///     fn upgrade(_version: u32, state: Value) -> Result<Self> {
///         Ok(Self { page: serde_json::from_value(state)?, row: 0 })
///     }
/// }
///
/// // The SDK calls it when a checkpoint holds an older version.
/// assert_eq!(Position::upgrade(1, json!(7)), Ok(Position { page: 7, row: 0 }));
/// ```
pub trait Stored: Serialize + DeserializeOwned {
    /// Raise it when older state no longer deserializes to the same meaning, and write `upgrade`.
    const VERSION: u32 = 1;

    /// Reads state that was stored under a lower version.
    fn upgrade(version: u32, _state: Value) -> Result<Self> {
        Err(Error::config(format!("the connector can't read its state of version {version}")))
    }
}

impl Stored for () {}
impl Stored for u64 {}
impl Stored for i64 {}
impl Stored for String {}
impl Stored for Option<u64> {}
impl Stored for Option<String> {}

pub(crate) fn store<T: Stored>(state: &T) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&(T::VERSION, state))?)
}

pub(crate) fn load<T: Stored>(bytes: &[u8]) -> Result<T> {
    let (version, state): (u32, &RawValue) = serde_json::from_slice(bytes)?;
    match version.cmp(&T::VERSION) {
        std::cmp::Ordering::Equal => Ok(serde_json::from_str(state.get())?),
        std::cmp::Ordering::Less => T::upgrade(version, serde_json::from_str(state.get())?),
        std::cmp::Ordering::Greater => Err(Error::config(format!(
            "the checkpoint holds state of version {version}, from a newer connector: use that one again"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Offset(String);

    impl Stored for Offset {
        const VERSION: u32 = 2;

        fn upgrade(_: u32, state: Value) -> Result<Self> {
            Ok(Self(state.to_string()))
        }
    }

    #[test]
    fn older_state_is_upgraded_and_newer_state_is_refused() {
        assert_eq!(load::<Offset>(&store(&7_u64).unwrap()).unwrap(), Offset("7".into()));
        let refusal = load::<u64>(&store(&Offset("7".into())).unwrap()).unwrap_err();
        assert!(refusal.message.contains("newer connector"));
    }
}
