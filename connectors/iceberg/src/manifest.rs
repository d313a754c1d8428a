//! Manifests, which list files, and the lists of manifests that are snapshots.

use serde_json::{Value, json};
use weir_formats::avro::{Type, legal_names, write_bytes, write_long};
use weir_lakehouse::avro_file::{self, Datum};
use weir_sdk::Result;

use crate::deletes::PATH_ID;
use crate::metadata::Part;
use crate::partition::{Literal, Partition};
use crate::statistics;

/// The places of their counts in a [`Manifest`] differ from these codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Existing,
    Added,
    Deleted,
}

const COUNTED: [(Status, &str); 3] =
    [(Status::Added, "added"), (Status::Existing, "existing"), (Status::Deleted, "deleted")];

// What a file or a manifest holds.
pub const DATA: i64 = 0;
pub const POSITION_DELETES: i64 = 1;
pub const EQUALITY_DELETES: i64 = 2;

#[derive(Clone)]
pub struct Entry {
    pub status: Status,
    pub snapshot: i64,
    /// None while it is being added: it takes its manifest's. The second is that of the file itself.
    pub sequence: Option<(i64, i64)>,
    pub content: i64,
    pub url: String,
    pub is_parquet: bool,
    pub partition: Partition,
    pub rows: i64,
    pub size: i64,
    /// The one file that its deletes concern.
    pub subject: Option<String>,
    /// Where a deletion vector lies in its file, and its length.
    pub vector: Option<(u64, usize)>,
    /// The ids of the columns that equality deletes compare.
    pub compared: Vec<i64>,
    pub statistics: Vec<u8>,
}

#[derive(Clone)]
pub struct Manifest {
    pub url: String,
    length: i64,
    pub spec: i64,
    pub content: i64,
    sequence: i64,
    least_sequence: i64,
    pub snapshot: i64,
    /// The files, then the rows, that are added, existing and deleted.
    counts: [i64; 6],
    summaries: Option<Vec<Summary>>,
}

/// Whether a partition field has NULL, and its bounds.
type Summary = (bool, [Option<Vec<u8>>; 2]);

fn required(name: &str, id: i64, kind: Value) -> Value {
    json!({ "name": name, "type": kind, "field-id": id })
}

pub fn optional(name: &str, id: i64, kind: Value) -> Value {
    json!({ "name": name, "type": ["null", kind], "default": null, "field-id": id })
}

fn record(name: &str, fields: impl IntoIterator<Item = Value>) -> Value {
    json!({ "type": "record", "name": name, "fields": Value::from_iter(fields) })
}

fn write_optional<T>(value: Option<T>, out: &mut Vec<u8>, write: impl FnOnce(T, &mut Vec<u8>)) {
    write_long(value.is_some().into(), out);
    if let Some(value) = value {
        write(value, out);
    }
}

fn entry_schema(parts: &[Part]) -> Value {
    let names = legal_names(parts.iter().map(|part| part.level.name.as_str()));
    let partition =
        record("r102", parts.iter().zip(names).map(|(part, name)| optional(&name, part.id, part.avro_type())));
    let file = [
        required("content", 134, "int".into()),
        required("file_path", 100, "string".into()),
        required("file_format", 101, "string".into()),
        required("partition", 102, partition),
        required("record_count", 103, "long".into()),
        required("file_size_in_bytes", 104, "long".into()),
    ];
    let entry = [
        required("status", 0, "int".into()),
        optional("snapshot_id", 1, "long".into()),
        optional("sequence_number", 3, "long".into()),
        optional("file_sequence_number", 4, "long".into()),
        required("data_file", 2, record("r2", file.into_iter().chain(statistics::fields()))),
    ];
    record("manifest_entry", entry)
}

impl Entry {
    fn read(entry: &Datum, manifest: &Manifest) -> Option<Self> {
        let file = &entry["data_file"];
        let Datum::Record(types, values) = &file["partition"] else { return None };
        let literal = |((_, kind), value): (&(String, Type), _)| {
            Literal::read(value, matches!(kind.without_null(), Type::Decimal(..)))
        };
        let bound = |name: &str| {
            file[name].items().iter().find(|pair| pair["key"].long() == Some(PATH_ID.into()))?["value"].text()
        };
        let sequence = entry["sequence_number"].long().unwrap_or(manifest.sequence);
        Some(Self {
            status: *[Status::Existing, Status::Added, Status::Deleted]
                .get(usize::try_from(entry["status"].long()?).ok()?)?,
            snapshot: entry["snapshot_id"].long().unwrap_or(manifest.snapshot),
            sequence: Some((sequence, entry["file_sequence_number"].long().unwrap_or(sequence))),
            content: file["content"].long().unwrap_or(DATA),
            url: file["file_path"].text()?.to_owned(),
            is_parquet: file["file_format"].text()?.eq_ignore_ascii_case("parquet")
                && file["key_metadata"].bytes().is_none(),
            partition: Partition(manifest.spec, types.iter().zip(values).map(literal).collect()),
            rows: file["record_count"].long()?,
            size: file["file_size_in_bytes"].long()?,
            subject: file["referenced_data_file"]
                .text()
                .or(bound("lower_bounds").filter(|low| Some(*low) == bound("upper_bounds")))
                .map(Into::into),
            vector: if file["key_metadata"].bytes().is_none() {
                (file["content_offset"].long().zip(file["content_size_in_bytes"].long()))
                    .and_then(|(offset, length)| offset.try_into().ok().zip(length.try_into().ok()))
            } else {
                None
            },
            compared: file["equality_ids"].items().iter().filter_map(Datum::long).collect(),
            statistics: statistics::of_entry(file),
        })
    }

    fn write(&self, parts: &[Part], out: &mut Vec<u8>) {
        write_long(self.status as i64, out);
        for number in [Some(self.snapshot), self.sequence.map(|both| both.0), self.sequence.map(|both| both.1)] {
            write_optional(number, out, write_long);
        }
        write_long(self.content, out);
        write_bytes(self.url.as_bytes(), out);
        write_bytes(b"PARQUET", out);
        for (part, value) in parts.iter().zip(&self.partition.1) {
            write_optional(value.as_ref(), out, |value, out| value.write(part.result(), out));
        }
        write_long(self.rows, out);
        write_long(self.size, out);
        out.extend(&self.statistics);
    }
}

/// What a new manifest says of itself.
pub struct Heading<'a> {
    pub url: String,
    pub schema: &'a Value,
    pub spec: (i64, &'a Value),
    pub parts: &'a [Part],
    pub content: i64,
    pub snapshot: i64,
    pub sequence: i64,
}

impl Manifest {
    pub fn has_live_files(&self) -> bool {
        self.counts[0] != 0 || self.counts[1] != 0
    }

    /// Format 1 may leave them out, and format 2 needs them.
    pub fn has_counts(&self) -> bool {
        self.counts.iter().all(|count| *count >= 0)
    }

    pub fn has_deleted_files(&self) -> bool {
        self.counts[2] != 0
    }

    pub fn entries(&self, bytes: &[u8]) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        avro_file::read(&self.url, bytes, |entry| Entry::read(&entry, self).map(|entry| entries.push(entry)))?;
        let counted =
            self.counts[..3].iter().try_fold(0, |sum: usize, count| sum.checked_add(usize::try_from(*count).ok()?));
        if counted.is_some_and(|counted| counted != entries.len()) {
            return Err(weir_sdk::Error::data(format!("{} is damaged: it lacks some of its entries", self.url)));
        }
        Ok(entries)
    }

    /// With its file's content.
    pub fn new(heading: Heading, entries: &[Entry]) -> Result<(Self, Vec<u8>)> {
        let Heading { url, schema, spec, parts, content, snapshot, sequence } = heading;
        let mut records = Vec::new();
        entries.iter().for_each(|entry| entry.write(parts, &mut records));
        let header = [
            ("schema", schema.to_string()),
            ("schema-id", schema["schema-id"].to_string()),
            ("partition-spec", spec.1.to_string()),
            ("partition-spec-id", spec.0.to_string()),
            ("format-version", "2".into()),
            ("content", if content == DATA { "data" } else { "deletes" }.into()),
        ];
        let bytes = avro_file::write(&entry_schema(parts), &header, entries.len(), &records)?;
        let counts = std::array::from_fn(|index| {
            let counted = entries.iter().filter(|entry| entry.status == COUNTED[index % 3].0);
            counted.map(|entry| if index < 3 { 1 } else { entry.rows }).sum()
        });
        let summary = |(index, part): (usize, &Part)| {
            let values = entries.iter().map(|entry| entry.partition.1.get(index).and_then(Option::as_ref));
            let bounds = [values.clone().flatten().min(), values.clone().flatten().max()];
            let is_ordered = !matches!(bounds[0], Some(Literal::Bits(_)));
            is_ordered.then(|| {
                (values.clone().any(|value| value.is_none()), bounds.map(|value| Some(value?.bound(part.result()))))
            })
        };
        let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
        let least_sequence = live.filter_map(|entry| Some(entry.sequence?.0)).fold(sequence, i64::min);
        let length = bytes.len() as i64;
        let summaries = parts.iter().enumerate().map(summary).collect();
        Ok((Self { url, length, spec: spec.0, content, sequence, least_sequence, snapshot, counts, summaries }, bytes))
    }

    pub fn read_list(url: &str, bytes: &[u8]) -> Result<Vec<Self>> {
        let read = |file: Datum| {
            // Format 1 may leave them out.
            let count = |index: usize| {
                let status = COUNTED[index % 3].1;
                let unit = if index < 3 { "files" } else { "rows" };
                file[format!("{status}_{unit}_count").as_str()]
                    .long()
                    .or(file[format!("{status}_data_{unit}_count").as_str()].long())
                    .unwrap_or(-1)
            };
            let summary = |field: &Datum| {
                (
                    field["contains_null"].long() != Some(0),
                    ["lower_bound", "upper_bound"].map(|name| field[name].bytes().map(Vec::from)),
                )
            };
            Some(Self {
                url: file["manifest_path"].text()?.to_owned(),
                length: file["manifest_length"].long()?,
                spec: file["partition_spec_id"].long()?,
                content: file["content"].long().unwrap_or(DATA),
                sequence: file["sequence_number"].long().unwrap_or(0),
                least_sequence: file["min_sequence_number"].long().unwrap_or(0),
                snapshot: file["added_snapshot_id"].long().unwrap_or(0),
                counts: std::array::from_fn(count),
                summaries: matches!(file["partitions"], Datum::List(_))
                    .then(|| file["partitions"].items().iter().map(summary).collect()),
            })
        };
        let mut manifests = Vec::new();
        avro_file::read(url, bytes, |file| read(file).map(|manifest| manifests.push(manifest))).map(|()| manifests)
    }

    pub fn write_list(manifests: &[Self], header: &[(&str, String)]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        for manifest in manifests {
            let Self { url, length, spec, content, sequence, least_sequence, snapshot, counts, summaries } = manifest;
            write_bytes(url.as_bytes(), &mut out);
            [length, spec, content, sequence, least_sequence, snapshot]
                .into_iter()
                .chain(counts)
                .for_each(|number| write_long((*number).max(0), &mut out));
            write_optional(summaries.as_ref(), &mut out, |summaries, out| {
                if !summaries.is_empty() {
                    write_long(summaries.len() as i64, out);
                }
                for (has_null, bounds) in summaries {
                    // Whether it has NaN stays unknown.
                    out.extend([u8::from(*has_null), 0]);
                    bounds.iter().for_each(|bound| write_optional(bound.as_deref(), out, write_bytes));
                }
                out.push(0);
            });
        }
        avro_file::write(&list_schema(), header, manifests.len(), &out)
    }
}

fn list_schema() -> Value {
    let plain = [
        ("manifest_path", 500, "string"),
        ("manifest_length", 501, "long"),
        ("partition_spec_id", 502, "int"),
        ("content", 517, "int"),
        ("sequence_number", 515, "long"),
        ("min_sequence_number", 516, "long"),
        ("added_snapshot_id", 503, "long"),
        ("added_files_count", 504, "int"),
        ("existing_files_count", 505, "int"),
        ("deleted_files_count", 506, "int"),
        ("added_rows_count", 512, "long"),
        ("existing_rows_count", 513, "long"),
        ("deleted_rows_count", 514, "long"),
    ];
    let summary = [
        required("contains_null", 509, "boolean".into()),
        optional("contains_nan", 518, "boolean".into()),
        optional("lower_bound", 510, "bytes".into()),
        optional("upper_bound", 511, "bytes".into()),
    ];
    let summaries =
        optional("partitions", 507, json!({ "type": "array", "items": record("r508", summary), "element-id": 508 }));
    record(
        "manifest_file",
        plain.into_iter().map(|(name, id, kind)| required(name, id, kind.into())).chain([summaries]),
    )
}
