//! Encodes each batch, and hands its messages to the client.

use std::collections::HashMap;

use weir_messages::write::Encoder;
use weir_sdk::queue::{Client, Message};
use weir_sdk::sink::{self, Committable, Target};
use weir_sdk::{Context, Error, Mark, RecordBatch, Rejection, Result, system};

use super::Prepared;
use super::config::{Options, Promise, keyed};

/// Messages may be many times larger than their rows, so they go in portions.
const PORTION_BYTES: usize = 512 << 10;

struct Outlet {
    encoder: Encoder,
    topic: String,
    /// For changes that no key keeps in order.
    partition: Option<u32>,
}

pub struct Writer {
    client: Client,
    context: Context,
    is_transactional: bool,
    outlets: HashMap<u32, Outlet>,
    marks: Vec<Mark>,
    packed: Vec<u8>,
    /// A table that has had rows in this epoch.
    written: Option<u32>,
}

impl sink::Writer for Writer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        let client = options.connect(context, Some(context.slot))?;
        let is_transactional = options.delivery == Promise::ExactlyOnce;
        // Connecting has fence whoever had the transactions, which may be this process's successor.
        system::ensure_owner()?;
        let (outlets, marks, packed) = Default::default();
        Ok(Self { client, context: context.clone(), is_transactional, outlets, marks, packed, written: None })
    }

    fn define(&mut self, target: &Target<Options>) -> Result<()> {
        let table = keyed(target)?;
        let options = &target.options;
        let topic = options.topic(table.name(), &self.context)?;
        let encoder = Encoder::new(&options.writing, &options.channel(&table, &topic), &table, &self.context)?;
        let partition = (table.info.changes && table.info.key.is_empty()).then_some(0);
        self.outlets.insert(target.id, Outlet { encoder, topic, partition });
        Ok(())
    }

    fn announce(&mut self, batch: sink::BatchInfo) {
        self.marks = batch.marks;
    }

    fn write(&mut self, target: &Target<Options>, rows: RecordBatch) -> Result<Vec<Rejection>> {
        let Outlet { encoder, topic, partition } =
            self.outlets.get_mut(&target.id).ok_or_else(|| Error::internal("rows came before their table"))?;
        let mut numbers = Vec::new();
        let mut refusals = Vec::new();
        let mut sent = Ok(());
        let mut send = |packed: &mut Vec<u8>, numbers: &mut Vec<usize>| -> Result<()> {
            let refused = self.client.send(topic, packed).map_err(|error| error.within(&topic))?;
            refusals.extend(refused.into_iter().filter_map(|(index, cause)| {
                Some(Rejection { row: *numbers.get(index as usize)?, column: None, cause })
            }));
            packed.clear();
            numbers.clear();
            Ok(())
        };
        let mut rejections = encoder.encode(&rows, &self.marks, |row, message| {
            if sent.is_ok() {
                Message { partition: message.partition.or(*partition), ..message }.pack(&mut self.packed);
                numbers.push(row);
                sent = if self.packed.len() >= PORTION_BYTES { send(&mut self.packed, &mut numbers) } else { Ok(()) };
            }
        });
        sent.and_then(|()| send(&mut self.packed, &mut numbers))?;
        rejections.append(&mut refusals);
        self.written = Some(target.id);
        Ok(rejections)
    }

    fn flush(&mut self) -> Result<()> {
        // No one sees a transaction before its commit.
        if self.is_transactional { Ok(()) } else { self.client.flush() }
    }

    fn prepare(&mut self, epoch: u64) -> Result<Vec<Committable>> {
        self.client.flush()?;
        let Some(id) = self.written.take() else { return Ok(Vec::new()) };
        if !self.is_transactional {
            return Ok(Vec::new());
        }
        // A replay has the same batches in the same order, and so ends with the same topic.
        let topic = self.outlets[&id].topic.clone();
        self.client.mark(&topic, &format!("{}{epoch}", super::marker_prefix(&self.context.run)))?;
        Ok(vec![Committable::new(id, &Prepared { slot: self.context.slot, topic, time: system::now() })?])
    }

    fn committed(&mut self, _: u64) -> Result<()> {
        self.client.commit()
    }
}
