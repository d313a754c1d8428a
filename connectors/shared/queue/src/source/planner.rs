//! Finds partitions, and keeps those that no reader has.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_messages::Format;
use weir_messages::read::Decoder;
use weir_sdk::queue::{Client, Partition, Place, Position, Topic};
use weir_sdk::source::{self, Next, Plan, SplitInfo};
use weir_sdk::{Context, Error, Finding, MAIN_ENDPOINT, Result, Stored, Table, system};

use super::Split;
use super::config::{Options, Truncates, is_glob};
use super::start::{Beginning, awaits_partition, note_passed_truncates};
use crate::is_pulsar;

const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// `start` has had its say.
    has_begun: bool,
    /// How many partitions of each topic have a split.
    partitions: BTreeMap<String, u32>,
    /// They have caught up, or their topic has left the job.
    parked: Vec<Split>,
    /// By topic.
    ids: BTreeMap<String, String>,
    /// Partitions that their topic has gained. A key's earlier changes lie in the older ones, so each waits until those are
    /// committed up to these ends.
    gained: Vec<(Split, Vec<Position>)>,
}

impl Stored for State {}

pub struct Planner {
    client: Client,
    options: Options,
    context: Context,
    state: State,
    decoder: Decoder,
    beginning: Beginning,
    has_planned: bool,
}

impl Planner {
    fn topics(&self) -> Result<Vec<Topic>> {
        let mut topics = self.client.topics()?;
        topics.retain(|topic| self.options.takes(&topic.name));
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    /// A topic that is met for the first time has its id noted.
    fn check_ids(&mut self, topics: &[Topic]) -> Result<()> {
        let names = Vec::from_iter(topics.iter().map(|topic| topic.name.clone()));
        for (info, name) in self.client.describe(&names, false)?.into_iter().zip(names) {
            let Some(id) = info.id else { continue };
            if *self.state.ids.entry(name.clone()).or_insert_with(|| id.clone()) != id {
                return Err(Error::position_lost(format!(
                    "{name} has another id, and may have been made anew, so the stored offsets are not its own: start over with --fresh"
                )));
            }
        }
        Ok(())
    }

    /// The gained partitions that need wait no longer.
    fn release(&mut self) -> Result<Vec<Split>> {
        let mut released = Vec::new();
        for (split, ends) in std::mem::take(&mut self.state.gained) {
            let mut is_ready = self.options.takes(&split.topic);
            for (end, number) in ends.iter().zip(0..) {
                is_ready = is_ready
                    && self.has_reached(&Partition { topic: split.topic.clone(), number }, *end, split.number)?;
            }
            if is_ready { released.push(split) } else { self.state.gained.push((split, ends)) }
        }
        Ok(released)
    }

    /// Whether an older partition has come as far as it can without the `gained` one. Readers tell the group at each checkpoint.
    fn has_reached(&self, older: &Partition, end: Position, gained: u32) -> Result<bool> {
        let parked = self.state.parked.iter().find(|own| own.topic == older.topic && own.number == older.number);
        let told = parked.map_or_else(|| self.client.locate(older, Place::Group), |split| Ok(Some(split.next)))?;
        let next = told.max(self.client.locate(older, Place::Earliest)?).unwrap_or_default();
        Ok(next >= end || awaits_partition(&self.options.connect(&self.context)?, older, next, gained)?)
    }

    fn new_splits(&mut self) -> Result<Vec<Split>> {
        let mut splits = Vec::new();
        let earliest = Beginning::At(Place::Earliest);
        let topics = self.topics()?;
        self.check_ids(&topics)?;
        let beginning = if self.state.has_begun { &earliest } else { &self.beginning };
        let keeps_order = self.decoder.has_changes() && !self.context.is_read_only();
        for topic in topics {
            let share = self.context.share.as_ref().zip(self.decoder.fixed_table(&topic.name)?);
            let is_own =
                |number: &u32| share.as_ref().is_none_or(|(share, table)| share.takes_part(table.name(), *number));
            let known = self.state.partitions.entry(topic.name.clone()).or_default();
            let older = std::mem::replace(known, topic.partitions.max(*known));
            let split = |number| Split { topic: topic.name.clone(), number, ..Split::default() };
            let end =
                |number| self.client.locate(&split(number).partition(), Place::End).map(Option::unwrap_or_default);
            let awaited = if keeps_order && older < topic.partitions { older } else { 0 };
            let ends = (0..awaited).map(end).collect::<Result<Vec<_>>>()?;
            for split in (older..topic.partitions).filter(is_own).map(split) {
                let split = Split { next: beginning.locate(&self.client, &split.partition())?, ..split };
                if ends.is_empty() { splits.push(split) } else { self.state.gained.push((split, ends.clone())) }
            }
        }
        let follows_truncates = self.options.truncates == Truncates::Follow
            && matches!(self.options.reading.format, Format::DebeziumJson | Format::CanalJson);
        if follows_truncates && !matches!(beginning, Beginning::At(Place::Earliest)) {
            let is_divided = |topic: &String| self.state.partitions.get(topic).is_some_and(|count| *count > 1);
            let divided = splits.iter_mut().filter(|split| is_divided(&split.topic)).collect();
            // A client of its own takes what it has fetched ahead away with it.
            note_passed_truncates(&self.options.connect(&self.context)?, divided)?;
        }
        self.state.has_begun = true;
        Ok(splits)
    }
}

impl source::Planner for Planner {
    type Options = Options;
    type State = State;
    type Split = Split;

    fn open(options: Options, context: &Context, state: State) -> Result<Self> {
        let options = options.within(context);
        if options.topics.is_empty() {
            return Err(Error::config("`topics` is empty"));
        }
        Ok(Self {
            decoder: Decoder::new(options.reading.clone(), context, is_pulsar(context))?,
            beginning: Beginning::parse(options.start.as_ref(), is_pulsar(context))?,
            client: options.connect(context)?,
            context: context.clone(),
            has_planned: false,
            options,
            state,
        })
    }

    fn is_unbounded(&self) -> bool {
        true
    }

    fn sharing(&self) -> source::Sharing {
        if self.decoder.is_fixed() { source::Sharing::Parts } else { source::Sharing::Whole }
    }

    fn discover(&mut self, mut known: Vec<Table>) -> Result<Vec<Table>> {
        let topics = self.topics()?;
        self.check_ids(&topics)?;
        let is_own = |table: &Table| self.context.share.as_ref().is_none_or(|share| share.takes(table.name()));
        for topic in topics {
            if let Some(table) = self.decoder.fixed_table(&topic.name)?.filter(is_own) {
                known.retain(|other| other.name() != table.name());
                known.push(table);
            }
        }
        Ok(known)
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        let topics = self.topics()?;
        self.decoder.check().and(if self.state.has_begun { Ok(()) } else { self.beginning.check(&topics) })?;
        let idle = self
            .options
            .topics
            .iter()
            .filter(|pattern| !topics.iter().any(|topic| Options::pattern_takes(pattern, &topic.name)));
        // Pulsar lists no topics for a namespace that does not exist, and does not say so.
        let main = if is_pulsar(&self.context) { self.context.endpoints.get(MAIN_ENDPOINT) } else { None };
        let within = main.map(|main| format!(" in the namespace {}", main.path)).unwrap_or_default();
        let finding = |pattern: &String| match is_glob(pattern) {
            true => Finding::warning(format!("no topic matches \"{pattern}\" yet{within}")),
            false if pattern.contains('/') => {
                Finding::problem(format!("{pattern} is outside the namespace that `url` names"))
            }
            false => Finding::problem(format!(
                "there is no topic \"{pattern}\"{within}, or the user may not see it. A glob waits for its topics"
            )),
        };
        let encoded = (self.options.reading.format == Format::DebeziumJson).then(|| {
            Finding::note(
                "messages without a schema spell decimals as base64 and dates as numbers. Such a column is decoded if `types` \
                 or the target's table has its type, and the run names the others",
            )
        });
        let note = (!self.decoder.is_fixed())
            .then(|| Finding::note("its messages define its tables: `host preview` shows them"));
        Ok(idle.map(finding).chain(note).chain(encoded).collect())
    }

    fn plan(&mut self, finished: Vec<Split>, _: usize) -> Result<Plan<Split>> {
        self.state.parked.extend(finished);
        let is_first = !std::mem::replace(&mut self.has_planned, true);
        let ends = self.context.until_caught_up;
        let mut splits = self.release()?;
        if ends && !is_first && splits.is_empty() {
            self.check_ids(&self.topics()?)?;
            let own = self
                .state
                .parked
                .iter()
                .filter(|split| self.options.takes(&split.topic) && !self.context.is_read_only());
            if let Err(error) = self.client.acknowledge(own.map(|split| (split.partition(), split.next))) {
                system::warn(format_args!("the group was not told how far the job has come: {error}"));
            }
            if !self.state.gained.iter().any(|(split, _)| self.options.takes(&split.topic)) {
                return Ok(Plan::new(Next::Done));
            }
            // The older partitions have grown since their readers looked, or are another worker's.
            system::sleep(Duration::from_secs(1))?;
        }
        let interval =
            self.options.discovery_interval.map_or(DISCOVERY_INTERVAL, |span| span.0.max(Duration::from_millis(50)));
        let mut plan = Plan::new(if ends { Next::AfterCommit } else { Next::Watch(interval) });
        splits.extend(self.new_splits()?);
        splits.extend(self.state.parked.extract_if(.., |split| self.options.takes(&split.topic)));
        let group = (!self.decoder.is_fixed()).then(String::new);
        let info = SplitInfo { unbounded: true, all_tables: true, acknowledges: true, group, ..SplitInfo::default() };
        for split in splits {
            let partition = Some(format!("{}:{}", split.topic, split.number));
            plan.splits.push((split, SplitInfo { partition, ..info.clone() }));
        }
        plan.info.holds_back = self.state.gained.iter().any(|(split, _)| self.options.takes(&split.topic));
        plan.info.position = is_first.then(|| format!("{} partitions", self.state.partitions.values().sum::<u32>()));
        Ok(plan)
    }

    fn state(&self) -> &State {
        &self.state
    }
}
