//! Matches a file's own columns, and those that its folders name, to the table's.

use weir_sdk::storage::Object;
use weir_sdk::{Error, Result, Table};

use super::config::Options;
use super::schema::column_for;

/// What each column is when the file lacks it: the value in a `name=value` folder, or None for NULL.
pub fn folder_values(file: &Object, table: &Table) -> Vec<Option<String>> {
    let mut values = vec![None; table.columns().len()];
    for (name, value) in weir_hive::path::partitions(&file.path) {
        column_for(table.column_names(), &name, &[]).inspect(|index| values[*index] = value);
    }
    values
}

/// The table's column for each name in a header.
pub fn match_header(names: &[String], table: &Table, options: &Options, file: &Object) -> Result<Vec<Option<usize>>> {
    let columns: Vec<_> = names.iter().map(|name| column_for(table.column_names(), name, names)).collect();
    let in_folders: Vec<_> = weir_hive::path::partitions(&file.path)
        .iter()
        .map(|(name, _)| column_for(table.column_names(), name, &[]))
        .collect();
    let lacking = (0..table.columns().len())
        .find(|index| !columns.contains(&Some(*index)) && !in_folders.contains(&Some(*index)));
    match (&options.columns, names.iter().zip(&columns).find(|(_, column)| column.is_none()), lacking) {
        // The next attempt finds it, and widens the table.
        (None, Some((name, _)), _) => Err(Error::transient(format!("it has the new column {name}"))),
        (Some(_), _, Some(index)) if !names.is_empty() => {
            Err(Error::data(format!("it lacks the column {}", table.columns()[index].name())))
        }
        _ => Ok(columns),
    }
}
