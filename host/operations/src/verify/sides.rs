//! The rows that each target should hold, and those that it does hold.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use weir_capabilities::bindings::types::Rejection;
use weir_contract::documents::ScanInfo;
use weir_contract::table::Operation;
use weir_contract::{Error, ErrorClass, Result};
use weir_values::cell::{Cell, Cells};
use weir_values::zone::Zone;

use super::digest::{Compared, Digest, Key, key_values};
use weir_engine::graph::roles::{Committer, Identity};
use weir_engine::graph::scan::{Scanner, in_own_types};
use weir_engine::graph::{
    Branch, Catalog, Destination, Rows, SinkEdge, SinkTable, TableFlow, TransformChain, Transforms, carried_key,
};
use weir_engine::job::Stage;
use weir_engine::state::checkpoint::TableState;

/// One place in one sink, with the tables that land there.
pub struct Pair {
    pub sink: usize,
    pub destination: String,
    pub members: Vec<Member>,
    pub columns: Vec<Compared>,
    /// Among `columns`.
    pub key: Vec<usize>,
    pub info: ScanInfo,
}

pub struct Member {
    pub flow: Arc<TableFlow>,
    pub sink_table: Arc<SinkTable>,
    /// Just the way to this sink.
    pub branch: Branch,
}

pub struct Sides<'a, 'job> {
    identity: &'a Identity<'job>,
    transforms: &'a Transforms<'job>,
    pub pairs: Vec<Pair>,
    /// What can't be compared, each with the reason.
    pub skipped: Vec<String>,
    /// The places in which a table's copy has not ended.
    pub unfinished: Vec<String>,
}

pub type Visit<'v> = &'v (dyn Fn(usize, &Rows) -> Result<()> + Sync);

/// Hands a pair's rows on, and counts those that a transform rejects.
struct Visiting<'v> {
    pairs: &'v HashMap<(u32, usize), usize>,
    visit: Visit<'v>,
    rejected: u64,
}

impl Destination for Visiting<'_> {
    fn deliver(&mut self, flow: &TableFlow, edge: &SinkEdge, rows: Rows) -> Result<()> {
        (self.visit)(self.pairs[&(flow.id, edge.sink)], &rows)
    }

    fn reject(&mut self, stage: &Stage, rows: &Rows, rejections: &[Rejection]) -> Result<Vec<bool>> {
        self.rejected += if stage.role == weir_engine::job::Role::Transform { rejections.len() as u64 } else { 0 };
        Ok(vec![true; rows.len()])
    }
}

impl Pair {
    pub fn expected<'a>(&'a self, rows: &'a Rows) -> Result<Digest<'a>> {
        Digest::new(
            rows,
            &self.columns,
            self.columns.iter().map(|column| column.field.name().as_str()),
            &self.key,
            false,
        )
    }

    pub fn actual<'a>(&'a self, rows: &'a Rows) -> Result<Digest<'a>> {
        Digest::new(rows, &self.columns, self.columns.iter().map(|column| column.stored_name.as_str()), &self.key, true)
    }

    /// Which of the target's rows stand for a removal.
    pub fn removals(&self, rows: &Rows) -> Result<Vec<bool>> {
        let Some(name) = &self.info.operation_column else { return Ok(vec![false; rows.len()]) };
        let index = rows.table.schema.index_of(name).map_err(|_| Error::data(format!("it has no column {name}")))?;
        let cells = Cells::new(rows.table.schema.field(index), rows.batch.column(index));
        let names = [Operation::Delete, Operation::UpdateBefore].map(Operation::name);
        Ok((0..rows.len()).map(|row| matches!(cells.get(row), Cell::Text(text) if names.contains(&text))).collect())
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|index| self.columns[*index].field.name().clone()).collect()
    }

    /// In which a comparison has the instants of these columns.
    pub fn zones_of(&self, names: &[String]) -> Vec<Zone> {
        let column = |name: &String| self.columns.iter().find(|column| column.field.name() == name);
        names.iter().map(|name| column(name).map(|column| column.zone.clone()).unwrap_or_default()).collect()
    }

    fn open(sink: usize, destination: String, members: Vec<Member>, committer: &mut Committer) -> Result<Self> {
        let mut columns = Vec::<Compared>::new();
        let mut first = None;
        for member in &members {
            let info = committer.scan(&member.sink_table.target)?;
            let table = &member.branch.edges()[0].table;
            for (index, field) in table.columns().iter().enumerate() {
                if columns.iter().all(|known| known.field.name() != field.name()) {
                    let stored_name = info.columns.get(index).unwrap_or(field.name()).clone();
                    let zone = Zone::or_utc(info.time_zones.get(field.name()).map(String::as_str))?;
                    columns.push(Compared { field: field.clone(), stored_name, zone });
                }
            }
            first.get_or_insert((info.key.clone().unwrap_or(table.info.key.clone()), info));
        }
        let (key, info) = first.unwrap_or_default();
        let key = key.iter().filter_map(|name| columns.iter().position(|column| column.field.name() == name)).collect();
        Ok(Self { sink, destination, members, columns, key, info })
    }
}

impl<'a, 'job> Sides<'a, 'job> {
    /// Has each place in which one of the chosen tables lands. A table's index is its id.
    pub fn open(
        identity: &'a Identity<'job>,
        transforms: &'a Transforms<'job>,
        committers: &mut [Committer],
        tables: &[TableState],
        is_chosen: impl Fn(&TableState) -> bool,
    ) -> Result<Self> {
        let job = identity.job;
        let mut catalog = Catalog::default();
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (table, id) in tables.iter().zip(0..).filter(|(table, _)| !table.dropped) {
            for (sink, target) in
                job.sinks.iter().enumerate().filter_map(|(sink, stage)| Some((sink, table.targets.get(&stage.name)?)))
            {
                let destination = target.plan.as_ref().and_then(|plan| plan.destination.clone());
                places
                    .entry((sink, destination.unwrap_or_else(|| target.name.to_string())))
                    .or_default()
                    .push((table, id));
            }
        }
        let mut listed = HashMap::new();
        for stage in &job.sources {
            listed.insert(&stage.name, Scanner::of_source(stage, identity).and_then(|scanner| scanner.tables()));
        }
        let check_listed = |table: &TableState| match listed.get(&table.source) {
            Some(Ok(tables)) if tables.iter().any(|now| *now.name() == table.name) => Ok(()),
            Some(Err(error)) => Err(error.clone()),
            _ => Err(Error::config(format!("{} is no longer among the source's tables", table.name))),
        };
        let mut sides = Self { identity, transforms, pairs: Vec::new(), skipped: Vec::new(), unfinished: Vec::new() };
        for ((sink, destination), sharers) in
            places.into_iter().filter(|(_, sharers)| sharers.iter().any(|(table, _)| is_chosen(table)))
        {
            if let Some((table, _)) = sharers.iter().find(|(table, _)| !table.copied && check_listed(table).is_ok()) {
                sides.unfinished.push(format!("{destination}: the copy of {} has not ended", table.name));
                continue;
            }
            let mut member = |(table, id): &(&TableState, u32)| {
                check_listed(table)?;
                catalog.update(job, transforms, *id, table)?;
                let flow = catalog.get(*id).ok_or_else(|| Error::internal("a table has no flow"))?;
                let branch =
                    flow.root.pruned(&|step| !transforms.is_stateful(step.transform), &|edge| edge.sink == sink);
                match flow.sink_tables[sink].clone() {
                    Some(sink_table) if !branch.is_empty() => Ok(Member { flow, sink_table, branch }),
                    _ => Err(Error::config("its rows come from an aggregate, or another transform with state")),
                }
            };
            let members = sharers.iter().map(&mut member).collect::<Result<Vec<_>>>();
            match members.and_then(|members| Pair::open(sink, destination.clone(), members, &mut committers[sink])) {
                Err(error) if error.class == ErrorClass::Config => {
                    sides.skipped.push(format!("{destination}: {error}"))
                }
                other => sides.pairs.push(other?),
            }
        }
        Ok(sides)
    }

    fn visiting<'v>(
        &self,
        pairs: &'v HashMap<(u32, usize), usize>,
        visit: Visit<'v>,
    ) -> (TransformChain<'a, 'job>, Visiting<'v>) {
        (TransformChain::new(self.transforms), Visiting { pairs, visit, rejected: 0 })
    }

    fn members(&self, pairs: &[usize]) -> HashMap<(u32, usize), usize> {
        pairs
            .iter()
            .flat_map(|index| {
                self.pairs[*index].members.iter().map(|member| ((member.flow.id, self.pairs[*index].sink), *index))
            })
            .collect()
    }

    /// Reads each source's table once. Returns how many rows could not be read or transformed.
    pub fn read_expected(&self, pairs: &[usize], visit: Visit) -> Result<u64> {
        let members = self.members(pairs);
        let job = self.identity.job;
        let mut lost = 0;
        let flows = pairs.iter().flat_map(|index| &self.pairs[*index].members).map(|member| &member.flow);
        for stage in &job.sources {
            let way = |flow: &Arc<TableFlow>| {
                flow.root.pruned(&|_| true, &|edge| members.contains_key(&(flow.id, edge.sink)))
            };
            let own = flows.clone().filter(|flow| flow.label.0 == stage.name);
            let own: HashMap<_, _> = own.map(|flow| (flow.table.name(), (flow, way(flow)))).collect();
            if !own.is_empty() {
                let mut states = Vec::from_iter((0..job.parallelism).map(|_| self.visiting(&members, visit)));
                lost += Scanner::of_source(stage, self.identity)?.read(
                    |name| own.contains_key(name),
                    &mut states,
                    |(transform_chain, to), rows| {
                        let (flow, branch) = &own[rows.table.name()];
                        transform_chain.carry(flow, branch, &flow.admit(&rows, Operation::Read)?, to)
                    },
                )?;
                lost += states.iter().map(|(_, to)| to.rejected).sum::<u64>();
            }
        }
        Ok(lost)
    }

    pub fn read_actual(&self, index: usize, visit: Visit) -> Result<()> {
        let Pair { sink, info, destination, .. } = &self.pairs[index];
        let job = self.identity.job;
        let is_wanted = |name: &_| info.table.as_ref().is_none_or(|own| own == name);
        let scanner = Scanner::new(&job.sinks[*sink], self.identity, info.clone());
        match if info.is_empty {
            0
        } else {
            scanner.read(is_wanted, &mut vec![(); job.parallelism], |(), rows| visit(index, &rows))?
        } {
            0 => Ok(()),
            count => Err(Error::data(format!("{count} rows of {destination} can't be read"))),
        }
    }

    /// At least the expected rows that have these keys. False, and nothing is read, if that needs a scan which it may not make.
    pub fn find_expected(&self, index: usize, keys: &BTreeSet<Key>, may_scan: bool, visit: Visit) -> Result<bool> {
        let pair = &self.pairs[index];
        let members = self.members(&[index]);
        let mut ways = Vec::new();
        for member in &pair.members {
            let stage = self.identity.job.sources.iter().find(|stage| stage.name == member.flow.label.0);
            let scanner =
                Scanner::of_source(stage.ok_or_else(|| Error::internal("a table has no source"))?, self.identity)?;
            let carried = carried_key(&member.flow.table, &member.branch.edges()[0].table);
            let places = carried.and_then(|names| {
                names.iter().map(|name| pair.key_names().iter().position(|own| own == name)).collect::<Option<Vec<_>>>()
            });
            match places.filter(|_| scanner.info.gets).and_then(|places| picked(keys, &places)) {
                Some(keys) => ways.push((member, scanner, keys)),
                None if may_scan => return self.read_expected(&[index], visit).map(|_| true),
                None => return Ok(false),
            }
        }
        let (mut transform_chain, mut to) = self.visiting(&members, visit);
        for (Member { flow, branch, .. }, mut scanner, keys) in ways {
            let table = scanner.table(Some(flow.table.name()))?;
            let key = &flow.table.info.key;
            scanner.get(&table, key, &in_own_types(&table, key, &pair.zones_of(key), &keys), |rows| {
                transform_chain.carry(flow, branch, &flow.admit(&rows, Operation::Read)?, &mut to)
            })?;
        }
        Ok(true)
    }

    /// At least the target's rows that have these keys.
    pub fn find_actual(
        &self,
        index: usize,
        keys: &BTreeSet<Key>,
        committer: &mut Committer,
        visit: Visit,
    ) -> Result<()> {
        let pair = &self.pairs[index];
        // It may have got its first rows meanwhile.
        let info = committer.scan(&pair.members[0].sink_table.target)?;
        let mut scanner = Scanner::new(&self.identity.job.sinks[pair.sink], self.identity, info.clone());
        let is_wanted = |name: &_| info.table.as_ref().is_none_or(|own| own == name);
        match picked(keys, &Vec::from_iter(0..pair.key.len())).filter(|_| info.gets) {
            _ if info.is_empty => Ok(()),
            None => scanner
                .read(is_wanted, &mut vec![(); self.identity.job.parallelism], |(), rows| visit(index, &rows))
                .map(drop),
            Some(keys) => {
                let table = scanner.table(info.table.as_ref())?;
                let stored = |column: &usize| {
                    weir_contract::name::find_column(table.column_names(), &pair.columns[*column].stored_name)
                };
                let names = Vec::from_iter(
                    pair.key.iter().filter_map(stored).map(|index| table.columns()[index].name().clone()),
                );
                let keys = in_own_types(&table, &names, &pair.zones_of(&pair.key_names()), &keys);
                scanner.get(&table, &names, &keys, |rows| visit(index, &rows))
            }
        }
    }
}

/// These parts of each key. None if there are none, or one is NULL.
fn picked(keys: &BTreeSet<Key>, places: &[usize]) -> Option<Vec<Vec<String>>> {
    let pick = |key: &Key| {
        let values = key_values(key);
        places.iter().map(|place| values.get(*place)?.clone()).collect::<Option<Vec<_>>>()
    };
    keys.iter().map(pick).collect::<Option<BTreeSet<_>>>().filter(|_| !places.is_empty()).map(Vec::from_iter)
}
