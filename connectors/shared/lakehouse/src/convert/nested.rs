//! Gives lists, maps and structs the members that a table has for them.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ListArray, MapArray, StructArray, new_null_array};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, FieldRef};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use weir_sdk::nested::members;
use weir_sdk::zone::Zone;
use weir_sdk::{Error, Result};

use super::filled;
use crate::layout::{Column, Kind, is_named};

/// A member's NULL is a misfit too if the member is required.
fn cast_member(
    zone: &Zone,
    field: &Field,
    values: &ArrayRef,
    member: &Column,
    misfits: &mut Vec<usize>,
) -> Result<ArrayRef> {
    let values = super::cast(zone, field, values, member, misfits)?;
    if member.required && values.null_count() > 0 {
        misfits.extend((0..values.len()).filter(|row| values.is_null(*row)));
    }
    Ok(values)
}

/// The rows to which these items belong. A slice has items that belong to none.
fn owners(offsets: &OffsetBuffer<i32>, items: &[usize]) -> Vec<usize> {
    let owner = |item: &usize| offsets.partition_point(|start| *start as usize <= *item).checked_sub(1);
    items.iter().filter_map(owner).filter(|row| row + 1 < offsets.len()).collect()
}

pub fn cast(zone: &Zone, values: &ArrayRef, column: &Column, misfits: &mut Vec<usize>) -> Result<ArrayRef> {
    let wanted = column.field().data_type().clone();
    let nulls = values.logical_nulls();
    let mut faults = Vec::new();
    let inner = members(&wanted);
    let cast: ArrayRef = match (values.data_type(), column.kind, &column.members[..]) {
        (DataType::Struct(fields), Kind::Struct, all) => {
            let places = column.member_places(&Vec::from_iter(fields.iter().map(|field| field.name().as_str())));
            let member = |(member, place): (&Column, Option<usize>)| match place {
                Some(place) => cast_member(zone, &fields[place], values.as_struct().column(place), member, &mut faults),
                None => cast_member(zone, &member.field(), &filled(member, None, values.len())?, member, &mut faults),
            };
            let columns = all.iter().zip(places).map(member).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(inner.into(), columns, nulls.clone())?)
        }
        (DataType::List(field), Kind::List, [item]) => {
            let list = values.as_list::<i32>();
            let items = cast_member(zone, field, list.values(), item, &mut faults)?;
            faults = owners(list.offsets(), &faults);
            Arc::new(ListArray::try_new(inner[0].clone(), list.offsets().clone(), items, nulls.clone())?)
        }
        (DataType::Map(..), Kind::Map, [key, value]) => {
            let map = values.as_map();
            let fields = values.as_map().entries().fields();
            let keys = cast_member(zone, &fields[0], map.keys(), key, &mut faults)?;
            if !faults.is_empty() {
                return Err(Error::data(format!("the map {} has a key that its type can't hold exactly", column.name)));
            }
            let pair = vec![keys, cast_member(zone, &fields[1], map.values(), value, &mut faults)?];
            faults = owners(map.offsets(), &faults);
            let entries = StructArray::try_new(members(inner[0].data_type()).into(), pair, None)?;
            Arc::new(MapArray::try_new(inner[0].clone(), map.offsets().clone(), entries, nulls.clone(), false)?)
        }
        _ => {
            faults.extend(0..values.len());
            new_null_array(&wanted, values.len())
        }
    };
    misfits.extend(faults.into_iter().filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row))));
    Ok(cast)
}

/// A file's values with the fields that they have now, found by id.
pub fn renamed(values: &ArrayRef, members: &[Column]) -> Result<ArrayRef> {
    let field =
        |name: &str, values: &dyn Array, nullable| Arc::new(Field::new(name, values.data_type().clone(), nullable));
    Ok(match values.data_type() {
        _ if members.first().is_none_or(|member| member.id == 0) => values.clone(),
        DataType::Struct(old) => {
            let mut fields = Vec::new();
            let mut columns = Vec::new();
            for member in members {
                let is_it = |own: &FieldRef| match own.metadata().get(PARQUET_FIELD_ID_META_KEY) {
                    Some(id) => id.parse() == Ok(member.id),
                    None => is_named(own.name(), &member.name, &member.aliases),
                };
                let found = old.iter().position(is_it);
                let column = match found {
                    Some(index) => renamed(values.as_struct().column(index), &member.members)?,
                    None => filled(member, member.initial.as_deref(), values.len())?,
                };
                fields.push(field(&member.name, &column, found.is_none_or(|index| old[index].is_nullable())));
                columns.push(column);
            }
            Arc::new(StructArray::try_new_with_length(fields.into(), columns, values.nulls().cloned(), values.len())?)
        }
        DataType::List(_) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = renamed(&items, &members[0].members)?;
            Arc::new(ListArray::try_new(field("item", &items, true), offsets, items, nulls)?)
        }
        DataType::Map(..) => {
            let (_, offsets, entries, nulls, is_sorted) = values.as_map().clone().into_parts();
            let entries = renamed(&(Arc::new(entries) as ArrayRef), members)?.as_struct().clone();
            Arc::new(MapArray::try_new(field("entries", &entries, false), offsets, entries, nulls, is_sorted)?)
        }
        _ => values.clone(),
    })
}
