//! The generated bindings of the WIT contract.
#![allow(unsafe_code, missing_docs, clippy::all)]

wit_bindgen::generate!({
    path: "../wit",
    world: "connector",
    pub_export_macro: true,
    export_macro_name: "export_component",
    default_bindings_module: "weir_sdk::bindings",
});

use self::weir::connector::types;

weir_contract::mirror_types!(types);

impl From<crate::Rejection> for types::Rejection {
    fn from(rejection: crate::Rejection) -> Self {
        Self { row: rejection.row as u32, column: rejection.column, cause: rejection.cause }
    }
}
