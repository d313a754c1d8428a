//! Where a fresh run begins in each partition.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_messages::read::truncate_round;
use weir_sdk::queue::{Client, Message, Partition, Place, Position, Topic};
use weir_sdk::time::Moment;
use weir_sdk::{Error, Result, system};

use super::Split;
use super::config::{Offset, Start};

/// An open transaction may hide the message before a start for much longer.
const LOOK_BACK_MICROS: i64 = 5_000_000;

pub enum Beginning {
    At(Place),
    /// By topic and partition. The others begin at their earliest.
    Given(BTreeMap<(String, u32), Position>),
}

fn position(offset: &Offset, has_ledgers: bool) -> Option<Position> {
    let numbers: Vec<u64> = match offset {
        Offset::Number(number) => vec![*number],
        Offset::Id(text) => text.split(':').map(|part| part.trim().parse().ok()).collect::<Option<_>>()?,
    };
    match (&numbers[..], has_ledgers) {
        (&[offset], false) => Some(Position::at(offset)),
        (&[ledger, offset], true) => Some(Position { ledger, offset, index: 0 }),
        (&[ledger, offset, index], true) => Some(Position { ledger, offset, index: index.try_into().ok()? }),
        _ => None,
    }
}

impl Beginning {
    pub fn parse(start: Option<&Start>, has_ledgers: bool) -> Result<Self> {
        let offsets = match start {
            None => return Ok(Self::At(Place::Earliest)),
            Some(Start::Named(name)) => return Self::named(name.trim()).map(Self::At),
            Some(Start::Offsets(offsets)) => offsets,
        };
        let entry = |(name, offset): (&String, &Offset)| {
            let (topic, number) = name.rsplit_once(':')?;
            Some(((topic.to_owned(), number.parse().ok()?), position(offset, has_ledgers)?))
        };
        let form = if has_ledgers { "\"LEDGER:ENTRY\"" } else { "OFFSET" };
        let refusal = || Error::config(format!("offsets in `start` are written {{ \"TOPIC:PARTITION\" = {form} }}"));
        offsets.iter().map(entry).collect::<Option<_>>().map(Self::Given).ok_or_else(refusal)
    }

    fn named(name: &str) -> Result<Place> {
        let time = || Moment::parse(name.as_bytes())?.instant().map(|micros| Place::Time(micros.div_euclid(1000)));
        let forms = "`start` is \"earliest\", \"latest\", \"group\", a time with its zone such as 2025-01-31T12:00:00Z, or offsets";
        match name {
            "earliest" => Ok(Place::Earliest),
            "latest" => Ok(Place::End),
            "group" => Ok(Place::Group),
            _ => time().ok_or_else(|| Error::config(forms)),
        }
    }

    pub fn check(&self, topics: &[Topic]) -> Result<()> {
        let Self::Given(given) = self else { return Ok(()) };
        let strangers = given
            .keys()
            .filter(|(name, number)| !topics.iter().any(|topic| topic.name == *name && *number < topic.partitions));
        Error::all(strangers.map(|(name, number)| {
            Error::config(format!("`start` names {name}:{number}, which is no partition of the job's topics"))
        }))
    }

    pub fn locate(&self, client: &Client, partition: &Partition) -> Result<Position> {
        let earliest = || client.locate(partition, Place::Earliest).map(Option::unwrap_or_default);
        // A Pulsar topic that is empty has no end, and a gap is noticed only from a real position.
        let end = || match client.locate(partition, Place::End)?.filter(|end| *end != Position::default()) {
            Some(end) => Ok(end),
            None => earliest(),
        };
        match self {
            Self::At(Place::Earliest) => earliest(),
            Self::At(Place::End) => end(),
            Self::At(Place::Group) => client.locate(partition, Place::Group)?.map_or_else(earliest, Ok),
            Self::At(time) => {
                // It is read first, so that a message which arrives meanwhile is not passed over.
                let otherwise = end()?;
                Ok(client.locate(partition, *time)?.unwrap_or(otherwise))
            }
            Self::Given(given) => {
                given.get(&(partition.topic.clone(), partition.number)).copied().map_or_else(earliest, Ok)
            }
        }
    }
}

/// Notes each truncate that lies just before a split's start, since other partitions may still have it before them.
pub fn note_passed_truncates(client: &Client, mut splits: Vec<&mut Split>) -> Result<()> {
    // Following fails if the message is deleted, and then there is nothing to note.
    splits.retain(|split| {
        let before = |offset| Position { offset, index: 0, ..split.next };
        split.next.offset.checked_sub(1).is_some_and(|offset| client.follow(&split.partition(), before(offset)).is_ok())
    });
    let deadline = system::now() + LOOK_BACK_MICROS;
    while !splits.is_empty() && system::now() < deadline {
        for run in client.receive(splits.len(), 1 << 20, Duration::from_millis(100))? {
            let is_it = |split: &&mut Split| split.number == run.partition.number && split.topic == run.partition.topic;
            let Some(index) = splits.iter().position(is_it) else { continue };
            let split = splits.swap_remove(index);
            let mut messages = &run.messages[..];
            let first = (!messages.is_empty()).then(|| Message::unpack(&mut messages)).transpose()?;
            let passed = first.filter(|message| message.position < split.next);
            split.began_after = passed.as_ref().and_then(truncate_round).map(|(round, _)| round);
            client.leave(&run.partition)?;
        }
    }
    Ok(())
}

/// Whether the next message there is a truncate that waits for the partition of this number too.
pub fn awaits_partition(client: &Client, partition: &Partition, next: Position, number: u32) -> Result<bool> {
    client.follow(partition, next)?;
    let deadline = system::now() + LOOK_BACK_MICROS;
    while system::now() < deadline {
        let runs = client.receive(1, 1 << 20, Duration::from_millis(100))?;
        let Some(run) = runs.iter().find(|run| !run.messages.is_empty()) else { continue };
        return Ok(truncate_round(&Message::unpack(&mut &run.messages[..])?).is_some_and(|(_, count)| count > number));
    }
    Ok(false)
}
