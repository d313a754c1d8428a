//! What librdkafka reports in the background, and how long a call waits for the brokers.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::Message;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use weir_contract::{Error, Result};

use crate::Waiter;

/// Each try waits longer, and a stop or a refused login is noticed between them.
const TRIES_MS: [u64; 7] = [300, 700, 1000, 2000, 4000, 8000, 16_000];
const CONNECTION_ADVICE: &str = "Check the host and port, and whether it needs client.tls, client.cert_file or a login";

#[derive(Default)]
struct Reports {
    connection: Option<(Code, String)>,
    delivery: Option<Error>,
    has_answered: bool,
}

#[derive(Clone)]
pub struct Faults {
    pub url: Arc<str>,
    reports: Arc<Mutex<Reports>>,
}

impl ClientContext for Faults {
    fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
        tracing::debug!("{line}");
    }

    fn error(&self, error: KafkaError, cause: &str) {
        let mut reports = self.reports.lock();
        // That all brokers are down says the least, but it is the only report of a listener that just hangs up.
        let is_first = reports.connection.is_none();
        if let Some(code) = error.rdkafka_error_code().filter(|code| is_first || *code != Code::AllBrokersDown) {
            reports.connection = Some((code, cause.to_owned()));
        }
    }
}

impl ConsumerContext for Faults {}

impl ProducerContext for Faults {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, message)) = result {
            let failed =
                || self.explain(error).within(format_args!("a message to {} was not delivered", message.topic()));
            if self.reports.lock().delivery.is_none() {
                let error = failed();
                self.reports.lock().delivery = Some(error);
            }
        }
    }
}

fn code_of(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::Transaction(error) => Some(error.code()),
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

impl Faults {
    pub fn new(url: String) -> Self {
        Self { url: url.into(), reports: Arc::default() }
    }

    pub fn check_deliveries(&self) -> Result<()> {
        self.reports.lock().delivery.clone().map_or(Ok(()), Err)
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        use Code::*;
        let Some(code) = code_of(error) else { return Error::internal(error) };
        let cause = if let KafkaError::Transaction(error) = error { error.string() } else { code.to_string() };
        match code {
            TopicAuthorizationFailed
            | GroupAuthorizationFailed
            | ClusterAuthorizationFailed
            | TransactionalIdAuthorizationFailed => Error::config(format!("{cause}: the user needs an ACL for it")),
            InvalidTransactionTimeout => Error::config(format!(
                "{cause}: lower client.\"transaction.timeout.ms\" to the broker's transaction.max.timeout.ms"
            )),
            InvalidTopic
            | InvalidConfig
            | InvalidPartitions
            | InvalidReplicationFactor
            | PolicyViolation
            | InvalidArgument => Error::config(cause),
            InvalidRecord => {
                Error::data(format!("{cause}: a compacted topic needs a key, and a time must be in the topic's range"))
            }
            MessageSizeTooLarge | MessageBatchTooLarge | InvalidTimestamp | BadCompression | BadMessage
            | NotImplemented => Error::data(cause),
            Fenced | ProducerFenced | InvalidProducerEpoch => Error::transient(format!(
                "{cause}. The transaction may have outlasted client.\"transaction.timeout.ms\""
            )),
            _ => Error::transient(cause),
        }
    }

    /// Why no broker answers, if that will not mend itself or none has ever answered.
    fn hopeless(&self) -> Option<Error> {
        let reports = self.reports.lock();
        let url = &self.url;
        let (code, cause) = reports.connection.as_ref().filter(|_| !reports.has_answered)?;
        Some(match code {
            Code::Authentication => {
                Error::config(format!("{url} refused the login: {cause}. Check client.user, password and mechanism"))
            }
            Code::SSL => Error::config(format!(
                "TLS with {url} failed: {cause}. Check client.tls, client.ca_file and client.cert_file"
            )),
            _ => Error::transient(format!("can't connect to {url}: {cause}. {CONNECTION_ADVICE}")),
        })
    }

    /// Repeats a call that may time out, for half a minute.
    pub fn persist<T>(&self, waiter: &mut Waiter, mut call: impl FnMut(Duration) -> KafkaResult<T>) -> Result<T> {
        use Code::*;
        for (turn, wait) in TRIES_MS.map(Duration::from_millis).into_iter().enumerate() {
            let error = match waiter.block(|| call(wait)) {
                Ok(answer) => {
                    self.reports.lock().has_answered = true;
                    return Ok(answer);
                }
                Err(error) => error,
            };
            match code_of(&error) {
                Some(OperationTimedOut | RequestTimedOut | BrokerTransportFailure | AllBrokersDown | TimedOutQueue) => {
                }
                // As just after a topic was created, or a broker has started.
                Some(
                    LeaderNotAvailable
                    | NotLeaderForPartition
                    | UnknownPartition
                    | UnknownTopicOrPartition
                    | NotCoordinator
                    | CoordinatorNotAvailable
                    | CoordinatorLoadInProgress
                    | WaitingForCoordinator
                    | OffsetNotAvailable,
                ) if turn < 5 => std::thread::sleep(wait / 4),
                _ if matches!(&error, KafkaError::Transaction(error) if error.is_retriable()) => {}
                _ => return Err(self.explain(&error)),
            }
            waiter.check()?;
            // By then each of several brokers has had its turn.
            if let Some(error) = self.hopeless()
                && turn >= 2
            {
                return Err(error);
            }
        }
        let reports = self.reports.lock();
        let cause = reports.connection.as_ref().map(|(_, cause)| format!(": {cause}")).unwrap_or_default();
        let advice = if reports.has_answered { String::new() } else { format!(". {CONNECTION_ADVICE}") };
        Err(Error::transient(format!("{} does not answer{cause}{advice}", self.url)))
    }
}
