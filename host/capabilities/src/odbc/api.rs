//! The driver manager's functions, which are loaded when a job first needs them, and its handles.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, OnceLock};

use libloading::Library;
use parking_lot::Mutex;
use weir_contract::{Error, ErrorClass};

use super::Reply;
use crate::bindings::weir::connector::odbc::{Failure, Form};

const MANAGER: &str = if cfg!(target_os = "macos") { "libodbc.2.dylib" } else { "libodbc.so.2" };
pub const ENVIRONMENT: i16 = 1;
pub const CONNECTION: i16 = 2;
pub const STATEMENT: i16 = 3;
pub const NO_DATA: i16 = 100;
pub const NULL_DATA: isize = -1;
/// As a text's length: it ends in a zero.
pub const TERMINATED: i16 = -3;
/// The classes of SQLSTATE after which another try may succeed: a lost connection, a deadlock, a timeout or a shutdown.
const PASSING: [&str; 6] = ["08", "40", "HYT", "S1T", "55P03", "57P"];

pub type Pointer = *mut c_void;
type Text = *const u16;

/// Which of ODBC's two sets of functions a driver gets its text through.
#[derive(Clone, Copy, PartialEq)]
pub enum Characters {
    Utf16,
    Utf8,
}

impl Characters {
    /// The bytes of one code unit.
    pub fn unit(self) -> usize {
        if self == Self::Utf16 { 2 } else { 1 }
    }

    /// The C type of a form, and the bytes of the zero that ends a fetched value.
    pub fn c_type(self, form: Form) -> (i16, usize) {
        match form {
            Form::Text if self == Self::Utf16 => (-8, 2),
            Form::Text | Form::Ascii => (1, 1),
            Form::Binary => (-2, 0),
            Form::Double => (8, 0),
        }
    }

    pub fn encode(self, text: &str, out: &mut Vec<u8>) {
        match self {
            Self::Utf16 => out.extend(text.encode_utf16().flat_map(u16::to_ne_bytes)),
            Self::Utf8 => out.extend_from_slice(text.as_bytes()),
        }
    }

    /// A lone surrogate becomes bytes that are no UTF-8, so that its row is rejected.
    pub fn decode(self, bytes: &[u8], out: &mut Vec<u8>) {
        if self == Self::Utf8 {
            return out.extend_from_slice(bytes);
        }
        for character in char::decode_utf16(bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes)) {
            match character {
                Ok(character) => out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes()),
                Err(_) => out.push(0xff),
            }
        }
    }

    /// With a zero at its end, and aligned for either set.
    pub fn terminated(self, text: &str) -> Reply<Vec<u16>> {
        if text.contains('\0') {
            return Err(Error::config("a statement or a name for ODBC can't hold a zero byte").into());
        }
        let mut bytes = Vec::new();
        self.encode(text, &mut bytes);
        bytes.extend([0; 3]);
        Ok(bytes.as_chunks().0.iter().copied().map(u16::from_ne_bytes).collect())
    }

    /// Reads a buffer up to its first zero.
    pub fn read(self, buffer: &[u16]) -> String {
        let bytes = Vec::from_iter(buffer.iter().flat_map(|unit| unit.to_ne_bytes()));
        let units = bytes.chunks(self.unit()).take_while(|unit| unit.iter().any(|byte| *byte != 0)).count();
        let mut text = Vec::new();
        self.decode(&bytes[..units * self.unit()], &mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
}

macro_rules! functions {
    ($($field:ident = $name:literal $takes_text:literal ($($argument:ty),*);)*) => {
        pub struct Api {
            pub characters: Characters,
            $(pub $field: unsafe extern "system" fn($($argument),*) -> i16,)*
        }

        impl Api {
            fn load(characters: Characters) -> Result<Self, libloading::Error> {
                let suffix = |takes_text: bool| if takes_text && characters == Characters::Utf16 { "W" } else { "" };
                // SAFETY: each type is that of ODBC's specification, and the library is never unloaded.
                unsafe {
                    let library = Box::leak(Box::new(Library::new(MANAGER)?));
                    Ok(Self { characters, $($field: *library.get(format!("{}{}", $name, suffix($takes_text)).as_str())?,)* })
                }
            }
        }
    };
}

functions! {
    allocate = "SQLAllocHandle" false (i16, Pointer, *mut Pointer);
    free = "SQLFreeHandle" false (i16, Pointer);
    set_environment = "SQLSetEnvAttr" false (Pointer, i32, Pointer, i32);
    set_connection = "SQLSetConnectAttr" true (Pointer, i32, Pointer, i32);
    get_connection = "SQLGetConnectAttr" true (Pointer, i32, Pointer, i32, *mut i32);
    set_statement = "SQLSetStmtAttr" true (Pointer, i32, Pointer, i32);
    connect = "SQLDriverConnect" true (Pointer, Pointer, Text, i16, *mut u16, i16, *mut i16, u16);
    disconnect = "SQLDisconnect" false (Pointer);
    info = "SQLGetInfo" true (Pointer, u16, *mut u16, i16, *mut i16);
    diagnose = "SQLGetDiagRec" true (i16, Pointer, i16, *mut u16, *mut i32, *mut u16, i16, *mut i16);
    run = "SQLExecDirect" true (Pointer, Text, i32);
    prepare = "SQLPrepare" true (Pointer, Text, i32);
    execute = "SQLExecute" false (Pointer);
    count_rows = "SQLRowCount" false (Pointer, *mut isize);
    next_result = "SQLMoreResults" false (Pointer);
    count_columns = "SQLNumResultCols" false (Pointer, *mut i16);
    describe = "SQLDescribeCol" true (Pointer, u16, *mut u16, i16, *mut i16, *mut i16, *mut usize, *mut i16, *mut i16);
    attribute = "SQLColAttribute" true (Pointer, u16, u16, *mut u16, i16, *mut i16, *mut isize);
    bind_column = "SQLBindCol" false (Pointer, u16, i16, Pointer, isize, *mut isize);
    bind_parameter = "SQLBindParameter" false (Pointer, u16, i16, i16, i16, usize, i16, Pointer, isize, *mut isize);
    fetch = "SQLFetch" false (Pointer);
    get_data = "SQLGetData" false (Pointer, u16, i16, Pointer, isize, *mut isize);
    release = "SQLFreeStmt" false (Pointer, u16);
    end_transaction = "SQLEndTran" false (i16, Pointer, i16);
    cancel = "SQLCancel" false (Pointer);
    tables = "SQLTables" true (Pointer, Text, i16, Text, i16, Text, i16, Text, i16);
    primary_keys = "SQLPrimaryKeys" true (Pointer, Text, i16, Text, i16, Text, i16);
    foreign_keys = "SQLForeignKeys" true (Pointer, Text, i16, Text, i16, Text, i16, Text, i16, Text, i16, Text, i16);
    statistics = "SQLStatistics" true (Pointer, Text, i16, Text, i16, Text, i16, u16, u16);
}

impl Api {
    pub fn get(characters: Characters) -> Reply<&'static Self> {
        static LOADED: [OnceLock<Result<Api, String>>; 2] = [const { OnceLock::new() }; 2];
        let loaded = LOADED[characters as usize]
            .get_or_init(|| Self::load(characters).map_err(|error| crate::innermost(&error)));
        loaded.as_ref().map_err(|cause| {
            Error::config(format!("ODBC needs unixODBC's driver manager, so install that: {cause}")).into()
        })
    }
}

/// It must be dropped before its parent.
pub struct Handle {
    pub api: &'static Api,
    kind: i16,
    pub raw: Pointer,
}

impl Handle {
    pub fn new(api: &'static Api, kind: i16, parent: Option<&Self>) -> Reply<Self> {
        let mut raw = null_mut();
        // SAFETY: the parent is a live handle, and `raw` takes the new one.
        let code = unsafe { (api.allocate)(kind, parent.map_or(null_mut(), |parent| parent.raw), &mut raw) };
        if code < 0 {
            return Err(parent.map_or_else(|| Error::internal("ODBC has no memory for a handle").into(), Self::failure));
        }
        Ok(Self { api, kind, raw })
    }

    /// Passes on the return code of a call that has not failed.
    pub fn check(&self, code: i16) -> Reply<i16> {
        if code < 0 { Err(self.failure()) } else { Ok(code) }
    }

    fn record(&self, number: i16) -> Option<(String, i32, String)> {
        let mut state = [0; 8];
        let mut code = 0;
        let mut message = [0; 1024];
        // SAFETY: the buffers hold as many characters as are given, and a state has five.
        let found = unsafe {
            (self.api.diagnose)(
                self.kind,
                self.raw,
                number,
                state.as_mut_ptr(),
                &mut code,
                message.as_mut_ptr(),
                1000,
                &mut 0,
            )
        };
        let read = |buffer| self.api.characters.read(buffer);
        if matches!(found, 0 | 1) { Some((read(&state), code, read(&message))) } else { None }
    }

    /// The last call's first error, or else its first warning.
    pub fn failure(&self) -> Failure {
        let records = (1..20).map_while(|number| self.record(number));
        let Some((state, code, message)) = records.min_by_key(|(state, ..)| state.starts_with("01")) else {
            return Error::transient("the driver has failed, and does not say why").into();
        };
        let class = if PASSING.iter().any(|start| state.starts_with(start)) {
            ErrorClass::Transient
        } else {
            ErrorClass::Config
        };
        let message = Vec::from_iter(message.split_whitespace()).join(" ");
        Failure { error: Error::new(class, format!("{message} (SQLSTATE {state})")).into(), state, code }
    }

    /// Sets an attribute whose value is a number.
    pub fn set(&self, attribute: i32, value: usize) -> Reply<()> {
        // SAFETY: no pointer is passed.
        unsafe { self.set_pointer(attribute, std::ptr::without_provenance_mut(value)) }
    }

    /// # Safety
    /// The driver may write through the pointer until the attribute is set again.
    pub unsafe fn set_pointer(&self, attribute: i32, value: Pointer) -> Reply<()> {
        let set = match self.kind {
            ENVIRONMENT => self.api.set_environment,
            CONNECTION => self.api.set_connection,
            _ => self.api.set_statement,
        };
        // SAFETY: the caller vouches for the value.
        self.check(unsafe { set(self.raw, attribute, value, 0) }).map(drop)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.api.free)(self.kind, self.raw) };
    }
}

/// The statement that a connection's thread waits for.
#[derive(Clone, Default)]
pub struct Running(Arc<Mutex<Option<(&'static Api, usize)>>>);

impl Running {
    pub fn during<T>(&self, statement: &Handle, work: impl FnOnce() -> T) -> T {
        *self.0.lock() = Some((statement.api, statement.raw.expose_provenance()));
        let result = work();
        *self.0.lock() = None;
        result
    }

    /// Asks the server to stop it. That may block too, so it has a thread.
    pub fn cancel(&self) {
        let running = self.clone();
        std::thread::spawn(move || {
            if let Some((api, statement)) = *running.0.lock() {
                // SAFETY: ODBC allows this from another thread, and the lock keeps the handle alive.
                unsafe { (api.cancel)(std::ptr::with_exposed_provenance_mut(statement)) };
            }
        });
    }
}
