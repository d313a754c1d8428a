//! What a manifest says of a file's columns. It is kept as it is encoded, since Weir only passes it on.

use parquet::file::metadata::ParquetMetaData;
use serde_json::{Value, json};
use weir_formats::avro::{write_bytes, write_long};
use weir_lakehouse::avro_file::Datum;
use weir_lakehouse::keys::Rank;
use weir_lakehouse::layout::{Column, Kind};

use crate::manifest::optional;
use crate::metrics::{Mode, shortened};

/// Each map's name and id, the id of its keys, and the type of its values.
const MAPS: [(&str, i64, i64, &str); 6] = [
    ("column_sizes", 108, 117, "long"),
    ("value_counts", 109, 119, "long"),
    ("null_value_counts", 110, 121, "long"),
    ("nan_value_counts", 137, 138, "long"),
    ("lower_bounds", 125, 126, "bytes"),
    ("upper_bounds", 128, 129, "bytes"),
];

pub fn fields() -> impl Iterator<Item = Value> {
    let map = |(name, id, key, kind): (&str, i64, i64, &str)| {
        let fields = json!([{ "name": "key", "type": "int", "field-id": key }, { "name": "value", "type": kind, "field-id": key + 1 }]);
        let pair = json!({ "type": "record", "name": format!("k{key}_v{}", key + 1), "fields": fields });
        optional(name, id, json!({ "type": "array", "logicalType": "map", "items": pair }))
    };
    let list = |kind: &str, id: i64| json!({ "type": "array", "items": kind, "element-id": id });
    MAPS.into_iter().map(map).chain([
        optional("key_metadata", 131, "bytes".into()),
        optional("split_offsets", 132, list("long", 133)),
        optional("equality_ids", 135, list("int", 136)),
        optional("sort_order_id", 140, "int".into()),
    ])
}

/// Two's complement.
pub fn shortest_bytes(digits: i128) -> Vec<u8> {
    let needless = if digits < 0 { digits.leading_ones() } else { digits.leading_zeros() } - 1;
    digits.to_be_bytes()[needless as usize / 8..].into()
}

pub fn single_value(value: &Rank, kind: Kind) -> Vec<u8> {
    match (value, kind) {
        (Rank::Number(digits), Kind::Decimal(..)) => shortest_bytes(*digits),
        (Rank::Number(number), Kind::Boolean) => vec![*number as u8],
        (Rank::Number(number), Kind::Int | Kind::Date) => (*number as i32).to_le_bytes().into(),
        (Rank::Number(number), _) => (*number as i64).to_le_bytes().into(),
        (Rank::Real(real), Kind::Float) => (*real as f32).to_le_bytes().into(),
        (Rank::Real(real), _) => real.to_le_bytes().into(),
        (Rank::Bytes(bytes), _) => bytes.clone(),
    }
}

fn write_plain(datum: &Datum, out: &mut Vec<u8>) {
    match datum {
        Datum::Bytes(bytes) => write_bytes(bytes, out),
        other => write_long(other.long().unwrap_or(0), out),
    }
}

/// A map has keys and values in turn. An empty list is null.
fn write_list(items: &[Datum], per_entry: usize, out: &mut Vec<u8>) {
    if !items.is_empty() {
        write_long(1, out);
        write_long((items.len() / per_entry) as i64, out);
        items.iter().for_each(|item| write_plain(item, out));
    }
    out.push(0);
}

fn encode(maps: [Vec<Datum>; 6], offsets: &[Datum], sort_order: &Datum) -> Vec<u8> {
    let mut out = Vec::new();
    maps.iter().for_each(|map| write_list(map, 2, &mut out));
    out.push(0);
    write_list(offsets, 1, &mut out);
    out.push(0);
    write_long(sort_order.long().is_some().into(), &mut out);
    sort_order.long().inspect(|id| write_long(*id, &mut out));
    out
}

pub fn of_entry(file: &Datum) -> Vec<u8> {
    let maps = MAPS.map(|(name, ..)| {
        file[name].items().iter().flat_map(|pair| [pair["key"].clone(), pair["value"].clone()]).collect()
    });
    encode(maps, file["split_offsets"].items(), &file["sort_order_id"])
}

/// For a file of position deletes that all concern one file.
pub fn of_deletes(path_id: i32, url: &str) -> Vec<u8> {
    let none = Vec::new;
    let bound = || vec![Datum::Long(path_id.into()), Datum::Bytes(url.into())];
    encode([none(), none(), none(), none(), bound(), bound()], &[], &Datum::Null)
}

pub fn of_footer(footer: &ParquetMetaData, columns: &[Column], modes: &[Mode]) -> Vec<u8> {
    let [mut sizes, mut values, mut nulls, mut nans, mut lower, mut upper] = <[Vec<Datum>; 6]>::default();
    let schema = footer.file_metadata().schema_descr();
    for (leaf, index) in (0..schema.num_columns()).map(|leaf| (leaf, schema.get_column_root_idx(leaf))) {
        let column = &columns[index];
        if modes[index] == Mode::Nothing || column.kind.has_members() {
            continue;
        }
        let chunks = || footer.row_groups().iter().map(move |group| group.column(leaf));
        let id = || Datum::Long(column.id.into());
        sizes.extend([id(), Datum::Long(chunks().map(|chunk| chunk.compressed_size()).sum())]);
        values.extend([id(), Datum::Long(chunks().map(|chunk| chunk.num_values()).sum())]);
        let null_count =
            |chunk: &parquet::file::metadata::ColumnChunkMetaData| Some(chunk.statistics()?.null_count_opt()? as i64);
        nulls.extend(
            chunks().map(null_count).sum::<Option<i64>>().into_iter().flat_map(|count| [id(), Datum::Long(count)]),
        );
        let filled = || chunks().filter(|chunk| null_count(chunk) != Some(chunk.num_values()));
        if matches!(column.kind, Kind::Float | Kind::Double) {
            // Readers take bounds without this count for those of all values.
            let Some(count) = filled().map(|chunk| chunk.statistics()?.nan_count_opt()).sum::<Option<u64>>() else {
                continue;
            };
            nans.extend([id(), Datum::Long(count as i64)]);
        }
        let Mode::Bounds(length) = modes[index] else { continue };
        let ranges = filled().map(|chunk| Rank::bounds(chunk.statistics()?, column.kind)).collect::<Option<Vec<_>>>();
        let is_below = |one: &Rank, other: &Rank| match (one, other) {
            (Rank::Real(one), Rank::Real(other)) => one.total_cmp(other).is_lt(),
            _ => one < other,
        };
        let widen = |[low, high]: [Rank; 2], [a, b]: [Rank; 2]| {
            [if is_below(&a, &low) { a } else { low }, if is_below(&high, &b) { b } else { high }]
        };
        let has_nan = |range: &[Rank; 2]| range.iter().any(|bound| matches!(bound, Rank::Real(real) if real.is_nan()));
        let range = ranges.and_then(|ranges| ranges.into_iter().filter(|range| !has_nan(range)).reduce(widen));
        let bounds = range.map(|range| shortened(range, column.kind, length)).unwrap_or_default();
        for (map, bound) in [&mut lower, &mut upper].into_iter().zip(bounds) {
            map.extend(bound.into_iter().flat_map(|bound| [id(), Datum::Bytes(single_value(&bound, column.kind))]));
        }
    }
    let offsets: Vec<_> =
        footer.row_groups().iter().map(|group| Datum::Long(group.column(0).byte_range().0 as i64)).collect();
    encode([sizes, values, nulls, nans, lower, upper], &offsets, &Datum::Null)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_keeps_its_sign_in_the_fewest_bytes() {
        let expected: [&[u8]; 6] = [&[0], &[0xff], &[0x7f], &[0, 0x80], &[0x80], &[0xff, 0x7f]];
        assert_eq!([0, -1, 127, 128, -128, -129].map(shortest_bytes), expected);
    }
}
