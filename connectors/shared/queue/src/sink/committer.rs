//! Creates topics, sends truncates, and finds out which transactions a crash has left unfinished.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use weir_messages::write::Encoder;
use weir_messages::{Format, TRUNCATE_HEADER};
use weir_sdk::calendar::MICROS_PER_DAY;
use weir_sdk::http::{Request, escape};
use weir_sdk::queue::{Client, Headers, Message};
use weir_sdk::sink::{self, Committable, Delivery, Distribution, SchemaChanges, TablePlan, Target};
use weir_sdk::{ChangeKind, Context, Error, Finding, MAIN_ENDPOINT, Result, Table, system};

use super::Prepared;
use super::config::{Options, Promise, keyed};
use crate::is_pulsar;

const ADMIN: &str = "admin";
/// Kafka keeps a group's offsets, and so a marker, for seven days by default.
const MARKER_LIFE: i64 = 7 * MICROS_PER_DAY;

#[derive(Default, Serialize, Deserialize)]
struct Decision {
    /// The id of the truncate that is to be sent. A repeat has the same.
    truncate: Option<String>,
}

pub struct Committer {
    client: Client,
    options: Options,
    context: Context,
    /// The partitions of each topic, as last listed.
    topics: HashMap<String, u32>,
}

impl Committer {
    fn list(&mut self) -> Result<()> {
        self.topics = self.client.topics()?.into_iter().map(|topic| (topic.name, topic.partitions)).collect();
        Ok(())
    }

    fn check_options(&self, options: &Options) -> Result<()> {
        let refusal = match () {
            () if !is_pulsar(&self.context) => return Ok(()),
            () if options.delivery == Promise::ExactlyOnce => {
                "Pulsar is written at least once: only Kafka has delivery = \"exactly-once\""
            }
            () if options.replicas.is_some() || !options.topic_config.is_empty() => {
                "`replicas` and `topic_config` are for Kafka: Pulsar's namespace decides these"
            }
            () if options.partitions.is_some() && !self.context.endpoints.contains_key(ADMIN) => {
                "`partitions` needs Pulsar's admin API: set endpoints.admin.url, such as \"http://broker:8080\""
            }
            () => return Ok(()),
        };
        Err(Error::config(refusal))
    }

    fn create(&mut self, topic: &str, options: &Options) -> Result<()> {
        if self.topics.contains_key(topic) {
            return Ok(());
        }
        if let Some(main) = self.context.endpoints.get(MAIN_ENDPOINT)
            && is_pulsar(&self.context)
            && self.context.endpoints.contains_key(ADMIN)
        {
            let path = format!("admin/v2/persistent/{}/{}", main.path, escape(topic));
            let request = match options.partitions {
                Some(partitions) => Request::new("PUT", ADMIN, &format!("{path}/partitions")).json(&partitions)?,
                None => Request::new("PUT", ADMIN, &path).body("application/json", Vec::new()),
            };
            // 409 says that it is there already.
            Some(request.send()?).filter(|answer| answer.status != 409).map(|answer| answer.success()).transpose()?;
        }
        let advice = if is_pulsar(&self.context) { ". Create it, or set endpoints.admin.url" } else { "" };
        let refusal = |error: Error| Error::new(error.class, format!("can't create the topic: {error}{advice}"));
        self.client.create_topic(topic, &options.topic_settings()).map_err(refusal)?;
        self.topics.insert(topic.to_owned(), 0);
        Ok(())
    }

    /// To every partition, since each holds rows that came before it.
    fn send_truncate(&mut self, topic: &str, id: &str, mut encoder: Encoder) -> Result<()> {
        // A client keeps the number of partitions that it first saw.
        self.client = self.options.connect(&self.context, None)?;
        self.list()?;
        let partitions = *self.topics.get(topic).ok_or_else(|| Error::transient("the topic is not listed"))?;
        let value = encoder.truncate();
        let mut headers = Vec::new();
        let mut packed = Vec::new();
        Headers::pack(TRUNCATE_HEADER, Some(format!("{id}/{partitions}").as_bytes()), &mut headers);
        // With one time for all copies, a consumer that starts at a time gets all of them or none.
        let time = Some(system::now() / 1000);
        for number in 0..partitions {
            Message {
                time,
                partition: Some(number),
                value: value.as_deref(),
                headers: Headers(&headers),
                ..Message::default()
            }
            .pack(&mut packed);
        }
        system::ensure_owner()?;
        let refusals = self.client.send(topic, &packed)?;
        Error::all(refusals.into_iter().take(1).map(|(_, cause)| Error::data(cause))).and_then(|()| self.client.flush())
    }

    fn plan_table(&self, kind: ChangeKind, target: &Target<Options>) -> Result<TablePlan> {
        let table = keyed(target)?;
        let options = &target.options;
        let topic = options.topic(table.name(), &self.context)?;
        let channel = options.channel(&table, &topic);
        let mut findings = Vec::new();
        let mut decision = Decision::default();
        self.check_options(options)?;
        let can_truncate = matches!(channel.format, Format::DebeziumJson | Format::CanalJson);
        let may_remove = options.schema_changes != Some(SchemaChanges::Additive);
        let can_take_back = may_remove && can_truncate && !target.shared;
        let is_exact = options.delivery == Promise::ExactlyOnce;
        match kind {
            ChangeKind::Define => Encoder::check(&options.writing, &channel, &table, &self.context)?,
            ChangeKind::Truncate | ChangeKind::Drop => {
                let (is_sent, warning) = SchemaChanges::follows_removal(options.schema_changes, kind, target, false)?;
                if is_sent && !can_truncate {
                    return Err(Error::config(
                        "it was truncated or dropped, which only debezium-json and canal-json can say: set schema_changes = \"additive\" to send nothing",
                    ));
                }
                decision.truncate = is_sent.then(|| format!("{:016x}", system::random()));
                findings.extend(warning);
            }
            ChangeKind::Reset if can_take_back => {
                decision.truncate = Some(format!("{:016x}", system::random()));
            }
            ChangeKind::Reset if is_exact && target.interrupted && table.info.restarts => {
                return Err(Error::config(format!(
                    "its copy was interrupted and can't resume, so {topic} would get messages twice: start over with \
                     --fresh and an empty topic"
                )));
            }
            ChangeKind::Reset if may_remove && table.info.changes => {
                return Err(Error::config(
                    "it must be copied again, and consumers would keep the rows that are gone, since no truncate can be sent in \
                     this format or for a merged table: set schema_changes = \"additive\" to accept that",
                ));
            }
            ChangeKind::Reset => findings.push(Finding::warning(format!(
                "{} is copied again, and {topic} keeps the earlier messages too",
                table.name()
            ))),
            ChangeKind::Copied => {}
        }
        if is_exact && kind == ChangeKind::Define && table.info.restarts && !target.copied && !can_take_back {
            findings.push(Finding::warning(format!(
                "{}: its copy can't resume, so the job stops if that is interrupted",
                table.name()
            )));
        }
        let is_ordered = table.info.changes || table.info.repeats;
        Ok(TablePlan {
            delivery: if is_exact { Delivery::Transactional } else { Delivery::AtLeastOnce },
            distribution: if is_ordered { Distribution::Table } else { Distribution::Group },
            zero_dates: Encoder::takes_zero_dates(channel.format),
            takes_many_workers: !is_ordered,
            takes_marks: channel.format.is_of_changes(),
            is_multi_table: channel.is_shared || channel.format.is_of_changes(),
            state: serde_json::to_value(decision)?,
            destination: Some(topic),
            findings,
            ..TablePlan::default()
        })
    }
}

impl sink::Committer for Committer {
    type Options = Options;

    fn open(options: Options, context: &Context) -> Result<Self> {
        Ok(Self { client: options.connect(context, None)?, options, context: context.clone(), topics: HashMap::new() })
    }

    fn check(&mut self) -> Result<Vec<Finding>> {
        self.check_options(&self.options)?;
        self.list().map(|()| Vec::new())
    }

    fn plan(&mut self, kind: ChangeKind, target: &Target<Options>, _: Option<Table>) -> Result<TablePlan> {
        self.plan_table(kind, target).map_err(|error| error.within(target.table.name()))
    }

    fn recover(&mut self, _: bool, keep: Vec<Committable>) -> Result<Vec<(u32, u64)>> {
        // An earlier process may have had more writers, and their open transactions would hide every later message.
        let writers = self.context.widest_parallelism.max(self.context.parallelism);
        let mut slots: BTreeMap<u32, Option<Prepared>> = (0..writers).map(|slot| (slot, None)).collect();
        for work in keep {
            let prepared: Prepared = work.work()?;
            slots.insert(prepared.slot, Some(prepared));
        }
        let mut epochs = Vec::new();
        if self.options.delivery == Promise::ExactlyOnce {
            for (slot, prepared) in slots.into_iter() {
                // This ends the slot's open transaction, so that its marker can no longer change.
                let client = self.options.connect(&self.context, Some(slot))?;
                let Some(Prepared { topic, time, .. }) = prepared else { continue };
                let marker = client.marker(&topic)?;
                if marker.is_none() && system::now() - time > MARKER_LIFE {
                    return Err(Error::position_lost(
                        "the job stopped in mid-commit over a week ago, and Kafka no longer knows whether that went through: start over with --fresh",
                    ));
                }
                let epoch = marker
                    .as_ref()
                    .and_then(|marker| marker.strip_prefix(&super::marker_prefix(&self.context.run))?.parse().ok());
                epochs.extend(epoch.map(|epoch| (slot, epoch)));
            }
        }
        Ok(epochs)
    }

    fn apply(&mut self, kind: ChangeKind, target: &Target<Options>) -> Result<()> {
        let table = keyed(target)?;
        let options = &target.options;
        let topic = options.topic(table.name(), &self.context)?;
        let applied = match (kind, target.planned::<Decision>()?.unwrap_or_default().truncate) {
            (ChangeKind::Define, _) => self.create(&topic, options),
            (_, Some(id)) => Encoder::new(&options.writing, &options.channel(&table, &topic), &table, &self.context)
                .and_then(|encoder| self.send_truncate(&topic, &id, encoder)),
            (_, None) => Ok(()),
        };
        applied.map_err(|error| error.within(topic))
    }
}
