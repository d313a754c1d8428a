//! What a table format must provide.

use std::hash::{DefaultHasher, Hasher};
use std::rc::Rc;

use arrow_array::ArrayRef;
use parquet::file::metadata::ParquetMetaData;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;
use weir_sdk::cell::Cell;
use weir_sdk::storage::Storage;
use weir_sdk::{Context, Error, MAIN_ENDPOINT, Options, RecordBatch, Rejection, Result, TableName, system};

use crate::filing::{Blueprint, NewFile};
use crate::layout::{Column, Layout};
use crate::path::{escape, is_temporary, join};
use crate::scan::{Request, Scan};
use crate::sink::{Evolution, SinkOptions};
use crate::source::SourceOptions;

/// Where a table is.
#[derive(Clone)]
pub struct Place {
    pub name: TableName,
    /// Under the stage's `url`. A catalog may know better.
    pub folder: String,
    pub context: Rc<Context>,
}

impl Place {
    pub fn of(name: &TableName, context: &Rc<Context>) -> Self {
        let name = TableName::new(if name.database.is_empty() { "default" } else { &name.database }, &name.table);
        Self { folder: join(&escape(&name.database), &escape(&name.table)), name, context: context.clone() }
    }

    /// The table in a folder that a source has found.
    pub fn in_folder(folder: &str, context: &Rc<Context>) -> Self {
        let mut place = Self { name: TableName::default(), folder: folder.to_owned(), context: context.clone() };
        let url = place.url();
        let path = url.split_once("://").map_or(url.as_str(), |(_, path)| path);
        let mut parts = path.rsplit('/').map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy());
        let table = parts.next().unwrap_or_default();
        place.name = TableName::new(parts.next().unwrap_or_default(), table);
        place
    }

    /// The stage's `url`, in full.
    pub fn root(&self) -> &str {
        self.context.endpoints.get(MAIN_ENDPOINT).map_or("", |endpoint| &endpoint.location)
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.root(), self.folder).trim_end_matches('/').to_owned()
    }

    pub fn path(&self, inside: &str) -> String {
        join(&self.folder, inside)
    }

    /// Names this sink of this job.
    pub fn writer(&self) -> String {
        crate::path::stage_name(&self.context)
    }

    /// The folder's files, without those that are being written.
    pub fn files(&self) -> Result<Vec<String>> {
        let paths = Storage::main().list(&self.folder)?.into_iter().map(|file| file.path);
        Ok(paths.filter(|path| !is_temporary(path)).collect())
    }

    pub fn empty(&self) -> Result<()> {
        let files = Storage::main().list(&self.folder)?;
        // They were listed before this check, so none of them is a successor's.
        system::ensure_owner()?;
        files.iter().try_for_each(|file| Storage::main().delete(&file.path))
    }
}

/// How far a run has come in a table. It is committed with the rows, so that no step is done twice.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Marker {
    pub version: u32,
    pub run: String,
    /// The epoch, and the number of the commit in it.
    pub rows: (u64, u32),
    /// The last change to the table as a whole: the fence of the process that planned it, and its number there.
    pub change: (u64, u64),
}

impl Marker {
    pub const VERSION: u32 = 1;

    pub fn parse(text: &str) -> Result<Self> {
        let marker = serde_json::from_str::<Self>(text).ok().filter(|marker| marker.version <= Self::VERSION);
        marker.ok_or_else(|| Error::config("the table was last written by a newer Weir: use that one again"))
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// No file is removed.
    Upsert,
    Overwrite,
    /// The rows stay what they are.
    Compaction,
}

/// A commit that is begun. A repeat of it writes the same files under the same names.
pub struct Step {
    pub marker: Marker,
    /// Microseconds since 1970. A format that names commits by time takes this one if it can.
    pub time: i64,
    pub purpose: Purpose,
}

pub struct Commit {
    pub added: Vec<NewFile>,
    /// Among the table's files.
    pub removed: Vec<usize>,
}

/// A file of a table's current snapshot.
#[derive(Clone, Serialize, Deserialize)]
pub struct DataFile<D> {
    /// Under the stage's `url`.
    pub path: String,
    pub partition: String,
    pub size: u64,
    /// So much of it is changed or deleted that it should be rewritten.
    #[serde(skip)]
    pub is_worn: bool,
    /// What else a reader needs.
    pub detail: D,
}

/// What a commit does to the rows of one file.
pub struct Edit {
    /// The rows that are deleted or replaced, in order.
    pub positions: Vec<u64>,
    /// The new rows of keys that stay in the file.
    pub upserts: Vec<RecordBatch>,
    /// Rows with the keys that leave it.
    pub deletes: Vec<RecordBatch>,
}

/// How the new files of one commit are written.
pub trait Style: Sized + 'static {
    fn layout(&self) -> &Layout;

    fn blueprint(&self) -> &Blueprint;

    /// Tells apart commits whose files are not interchangeable.
    fn stamp(&self) -> i64 {
        0
    }

    /// The values that put each row in its partition.
    fn partition_columns(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>>;

    /// The error is the cause of the row's rejection.
    fn partition(&self, values: &[Cell]) -> Result<String, &'static str>;

    /// Rows that the format can't hold.
    fn faults(&self, _rows: &RecordBatch) -> Vec<Rejection> {
        Vec::new()
    }

    /// Under the stage's `url`.
    fn file_path(&self, partition: &str, id: u128) -> Result<String>;

    /// The columns of the file. `rows` may end in the format's carried columns.
    fn dress(&self, _file: &NewFile, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Ok(rows.columns().to_vec())
    }

    /// What the commit must know of a finished file.
    fn describe(&self, _footer: &ParquetMetaData) -> String {
        String::new()
    }
}

/// One table.
pub trait Lake: Sized + 'static {
    type SinkOptions: Options + Clone + AsRef<SinkOptions>;
    type SourceOptions: Options + AsRef<SourceOptions>;
    type Style: Style;
    type Detail: Clone + Serialize + DeserializeOwned;

    /// A key stays in its file for as long as it stays in its partition, and so is part of the table's definition.
    const KEEPS_KEYS_IN_PLACE: bool;

    /// Opens the tables that a source is to read.
    fn find(options: &Self::SourceOptions, context: &Rc<Context>) -> Result<Vec<Self>>;

    /// Reads no list of files. Fails for a table that can't be written with these options.
    fn open(place: &Place, options: &Self::SinkOptions) -> Result<Option<Self>>;

    /// Whether the servers that the sink needs answer.
    fn check(options: &Self::SinkOptions, context: &Rc<Context>) -> Result<()>;

    /// Whether a table may be at this place, as far as others than the table itself have a say.
    fn check_place(_place: &Place, _table: Option<&Self>, _options: &Self::SinkOptions) -> Result<()> {
        Ok(())
    }

    /// Gives the new columns names and types that the format has, or refuses the layout.
    fn adapt(layout: &mut Layout, options: &Self::SinkOptions) -> Result<()>;

    fn type_name(column: &Column) -> String;

    /// Whether the files that are there can stay.
    fn can_evolve(old: &Layout, new: &Evolution) -> bool;

    fn create(place: &Place, layout: &Layout, options: &Self::SinkOptions) -> Result<()>;

    /// Removes the table, or what is left of it.
    fn destroy(place: &Place, options: &Self::SinkOptions) -> Result<()>;

    fn place(&self) -> &Place;

    fn layout(&self) -> &Layout;

    /// Reads the current snapshot, with its files.
    fn refresh(&mut self) -> Result<()>;

    fn files(&self) -> &[DataFile<Self::Detail>];

    /// This sink's last.
    fn marker(&self) -> Option<&Marker>;

    /// The format's own columns, whose values a row keeps when its file is rewritten.
    fn carried() -> Vec<Column> {
        Vec::new()
    }

    fn scan(file: &DataFile<Self::Detail>, request: Request) -> Result<Scan>;

    /// For files that writers stage for the commit of this time.
    fn style(&self, time: i64) -> Result<Self::Style>;

    /// Also returns a name that differs whenever a repeat of the step could write other files.
    fn begin(&mut self, step: &Step, layout: &Layout) -> Result<(Self::Style, String)>;

    fn edit(&mut self, style: &Self::Style, file: usize, edit: Edit) -> Result<()>;

    /// If another writer came first, returns the files that the format wrote in vain.
    fn commit(&mut self, step: &Step, style: &Self::Style, commit: &Commit) -> Result<Option<Vec<String>>>;

    /// All that follows a commit and may be repeated, such as cleaning.
    fn settle(&mut self) -> Result<()>;
}

/// The same in every release, since names of files come from it.
pub fn digest(text: &str) -> u128 {
    u128::from(XxHash64::oneshot(1, text.as_bytes())) << 64 | u128::from(XxHash64::oneshot(2, text.as_bytes()))
}

pub fn uuid(bits: u128) -> String {
    // Version 4. A first letter keeps it from looking like the number of a Hudi bucket.
    let hex = format!("{:032x}", bits | 0xc << 124);
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

/// 128 bits that no input can be made to share with another, as long as `secret` is unknown.
pub(crate) fn fingerprint(secret: u64, bytes: &[u8]) -> u128 {
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(secret);
    hasher.write(bytes);
    let first = hasher.finish();
    hasher.write_u8(1);
    u128::from(first) << 64 | u128::from(hasher.finish())
}
