//! A table of the target, in terms that all databases share.

use weir_sdk::Table;

#[derive(Clone, Default)]
pub struct TargetColumn {
    pub name: String,
    pub type_name: String,
    pub is_nullable: bool,
    /// An insert that leaves the column out fails.
    pub needs_value: bool,
    /// The server computes it.
    pub is_generated: bool,
    pub is_number: bool,
}

#[derive(Clone, Default)]
pub struct TargetIndex {
    /// An expression among them matches no column's name.
    pub columns: Vec<String>,
    pub is_unique: bool,
    /// An upsert can find a row by it.
    pub serves_upserts: bool,
}

/// Its columns and indexes are in the order of the dialect's own description.
#[derive(Clone, Default)]
pub struct TargetTable {
    pub columns: Vec<TargetColumn>,
    pub indexes: Vec<TargetIndex>,
    /// For each incoming column, the index of the column that takes it.
    pub pairs: Vec<Option<usize>>,
    /// Its unique indexes may need further columns, by which its rows are spread over other tables.
    pub is_partitioned: bool,
}

impl TargetTable {
    /// The column that takes each incoming one.
    pub fn paired(&self) -> impl Iterator<Item = Option<&TargetColumn>> {
        self.pairs.iter().map(|pair| pair.map(|index| &self.columns[index]))
    }

    pub fn unique_indexes(&self) -> usize {
        self.indexes.iter().filter(|index| index.is_unique).count()
    }

    /// The unique index on just the incoming key. That of a partitioned mirror may have further columns.
    pub fn key_index(&self, table: &Table) -> Option<usize> {
        let name_of = |index: usize| Some(&self.columns[self.pairs[index]?].name);
        let key: Vec<_> = table.key_indices().into_iter().map(name_of).collect::<Option<_>>()?;
        if key.is_empty() {
            return None;
        }
        let may_be_wider = self.is_partitioned && (table.info.changes || table.info.repeats);
        let is_given =
            |name: &String| self.paired().flatten().any(|column| column.name == *name && !column.is_generated);
        let fits = |index: &TargetIndex| {
            let holds_key = key.iter().all(|name| index.columns.contains(name));
            let is_narrow = index.columns.len() == key.len() || (may_be_wider && index.columns.iter().all(is_given));
            index.is_unique && index.serves_upserts && holds_key && is_narrow
        };
        let fitting = (0..self.indexes.len()).filter(|place| fits(&self.indexes[*place]));
        fitting.min_by_key(|place| self.indexes[*place].columns.len())
    }
}
