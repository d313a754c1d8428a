//! Write a Weir connector in Rust.
//!
//! Implement the traits of each role that the connector plays ([`source`], [`transform`], [`sink`]),
//! name them in [`export!`], and build the crate as a `cdylib` for `wasm32-unknown-unknown`.
//! The connector reaches the world through [`system`], [`console`], [`storage`], [`mysql`], [`queue`],
//! [`http`] and [`tcp`] alone.

#[doc(hidden)]
pub mod bindings;
pub mod builder;
#[cfg(target_arch = "wasm32")]
mod compare;
mod connector;
pub mod console;
pub mod http;
pub mod mysql;
pub mod queue;
pub mod sink;
pub mod source;
pub mod storage;
mod stored;
pub mod system;
pub mod tcp;
pub mod transform;

pub use arrow_array::{self, RecordBatch};
pub use arrow_schema;
pub use connector::{Connector, Exported, Options};
pub use stored::Stored;
pub use weir_contract::documents::{ChangeKind, Context, Finding, MAIN_ENDPOINT, Mark};
pub use weir_contract::name::{self, Pattern, TableName};
pub use weir_contract::table::{self, ColumnMetadata, Operation, Table, TableInfo};
pub use weir_contract::units::{Size, Span};
pub use weir_contract::{Error, ErrorClass, Result, batch::Operations, calendar, cell, grid, text};

/// One row of a batch that a transform or sink refuses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rejection {
    pub row: usize,
    pub column: Option<String>,
    /// Must hold no cell value, since it is logged.
    pub cause: String,
}

/// Makes the crate a connector.
///
/// ```text
/// weir_sdk::export!(Connector::new("mine", "Reads my system").source::<MyPlanner, MyReader>());
/// ```
#[macro_export]
macro_rules! export {
    ($connector:expr) => {
        #[allow(unsafe_code)]
        const _: () = {
            struct Component;

            impl $crate::Exported for Component {
                fn connector() -> $crate::Connector {
                    $connector.with_version(env!("CARGO_PKG_VERSION"))
                }
            }

            #[cfg(target_arch = "wasm32")]
    $crate::bindings::export_component!(Component with_types_in $crate::bindings);

            // Keeps the connector's code in use where nothing is exported, as in unit tests.
            #[cfg(not(target_arch = "wasm32"))]
            #[used]
            static KEEP: fn() -> $crate::Connector = <Component as $crate::Exported>::connector;
        };
    };
}
