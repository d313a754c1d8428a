//! Where a fresh run begins in each partition.

use std::collections::BTreeMap;

use weir_formats::time::Moment;
use weir_sdk::queue::{Client, Partition, Place, Position, Topic};
use weir_sdk::{Error, Result};

use super::config::{Offset, Start};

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
        let fallback = match self {
            Self::At(Place::Time(_)) => Place::End,
            _ => Place::Earliest,
        };
        // It is read first, so that a message which arrives meanwhile is not passed over.
        let otherwise = client.locate(partition, fallback)?.unwrap_or_default();
        Ok(match self {
            Self::At(Place::Earliest) => None,
            Self::At(place) => client.locate(partition, *place)?,
            Self::Given(given) => given.get(&(partition.topic.clone(), partition.number)).copied(),
        }
        .unwrap_or(otherwise))
    }
}
