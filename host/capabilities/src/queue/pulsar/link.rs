//! Connections to brokers. A task for each answers pings, and passes every other frame on.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use pulsar::message::{Codec, Message as Frame};
use pulsar::proto::command_lookup_topic_response::LookupType;
use pulsar::proto::{self, BaseCommand, ServerError};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::codec::Framed;
use weir_contract::{Error, Result};

use super::Login;
use crate::tls::{self, Stream, host_and_port};

const PING_EVERY: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(40);
const PROTOCOL_VERSION: i32 = 17;
const MOST_REDIRECTS: usize = 20;

/// A frame of one command, such as `command!(Flow, flow: CommandFlow { .. })`.
macro_rules! command {
    ($kind:ident, $field:ident: $name:ident { $($fields:tt)* }) => {{
        #[allow(clippy::needless_update)]
        let command = pulsar::proto::BaseCommand {
            r#type: pulsar::proto::base_command::Type::$kind.into(),
            $field: Some(pulsar::proto::$name { $($fields)* ..Default::default() }),
            ..Default::default()
        };
        pulsar::message::Message { command, payload: None }
    }};
}
pub(super) use command;

#[derive(Clone)]
pub struct Link {
    outbox: UnboundedSender<Frame>,
    pub largest_message: usize,
}

impl Link {
    /// A lost connection shows among the frames that come in.
    pub fn post(&self, frame: Frame) {
        let _ = self.outbox.send(frame);
    }
}

pub fn refusal(code: Option<i32>, message: Option<&str>) -> Error {
    use ServerError::*;
    let code = code.and_then(|code| ServerError::try_from(code).ok()).unwrap_or(UnknownError);
    let text = format!("{} ({})", message.unwrap_or("the broker refused").trim(), code.as_str_name());
    match code {
        AuthenticationError => Error::config(format!("the broker refused the login: {text}: check client.token")),
        AuthorizationError | TopicNotFound | InvalidTopicName | NotAllowedError | IncompatibleSchema
        | TopicTerminatedError => Error::config(text),
        _ => Error::transient(text),
    }
}

fn lost(cause: impl std::fmt::Display) -> Error {
    Error::transient(format!("the connection to Pulsar was lost: {cause}"))
}

async fn serve(
    framed: Framed<Box<dyn Stream>, Codec>,
    link: Link,
    mut outbox: UnboundedReceiver<Frame>,
    inbox: UnboundedSender<Result<Frame>>,
) {
    let (mut sink, mut stream) = framed.split();
    let writing = async {
        let mut pings = tokio::time::interval_at(tokio::time::Instant::now() + PING_EVERY, PING_EVERY);
        loop {
            let frame = tokio::select! { Some(frame) = outbox.recv() => frame, _ = pings.tick() => command!(Ping, ping: CommandPing {}) };
            if let Err(error) = sink.send(frame).await {
                return lost(error);
            }
        }
    };
    let reading = async {
        loop {
            match tokio::time::timeout(LONGEST_SILENCE, stream.next()).await {
                Ok(Some(Ok(frame))) if frame.command.ping.is_some() => link.post(command!(Pong, pong: CommandPong {})),
                Ok(Some(Ok(frame))) if frame.command.pong.is_some() => {}
                Ok(Some(Ok(frame))) => _ = inbox.send(Ok(frame)),
                Ok(Some(Err(error))) => return lost(error),
                Ok(None) => return lost("the broker closed it"),
                Err(_) => return lost("the broker has fallen silent"),
            }
        }
    };
    let _ = inbox.send(Err(tokio::select! { error = writing => error, error = reading => error }));
}

fn request_of(command: &BaseCommand) -> Option<u64> {
    macro_rules! first_of {
        ($($field:ident),*) => { None$(.or(command.$field.as_ref().map(|answer| answer.request_id)))* };
    }
    first_of!(
        success,
        error,
        producer_success,
        lookup_topic_response,
        partition_metadata_response,
        get_last_message_id_response,
        get_topics_of_namespace_response
    )
}

pub struct Links {
    pub login: Arc<Login>,
    /// By the broker's URL. The first has none.
    open: HashMap<String, Link>,
    inbox: (UnboundedSender<Result<Frame>>, UnboundedReceiver<Result<Frame>>),
    /// What came in while an answer was awaited.
    early: VecDeque<Frame>,
    ids: u64,
}

impl Links {
    pub fn new(login: Arc<Login>) -> Self {
        Self { login, open: HashMap::new(), inbox: unbounded_channel(), early: VecDeque::new(), ids: 0 }
    }

    pub fn next_id(&mut self) -> u64 {
        self.ids += 1;
        self.ids
    }

    async fn connect(&self, (host, port): &(String, u16), proxied: Option<String>) -> Result<Link> {
        let socket = tls::connect(host, *port).await?;
        let stream = match &self.login.tls {
            Some(config) => tls::secure(config.clone(), host, socket).await?,
            None => Box::new(socket),
        };
        let mut framed = Framed::new(stream, Codec);
        let token = &self.login.token;
        let hello = command!(Connect, connect: CommandConnect {
            client_version: concat!("weir-", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(PROTOCOL_VERSION),
            auth_method_name: token.as_ref().map(|_| "token".into()).or(self.login.has_certificate.then(|| "tls".into())),
            auth_data: token.clone().map(String::into_bytes),
            proxy_to_broker_url: proxied,
        });
        framed.send(hello).await.map_err(lost)?;
        let largest = match tokio::time::timeout(PING_EVERY, framed.next())
            .await
            .ok()
            .flatten()
            .and_then(Result::ok)
            .map(|frame| frame.command)
        {
            Some(BaseCommand { connected: Some(connected), .. }) => connected.max_message_size,
            Some(BaseCommand { error: Some(error), .. }) => {
                return Err(refusal(Some(error.error), Some(&error.message)));
            }
            _ => {
                return Err(Error::transient(format!(
                    "{host}:{port} does not answer as Pulsar does: check the port, and whether it needs pulsar+ssl://"
                )));
            }
        };
        let (sender, outbox) = unbounded_channel();
        let link = Link { outbox: sender, largest_message: largest.map_or(5 << 20, |bytes| bytes.max(0) as usize) };
        tokio::spawn(serve(framed, link.clone(), outbox, self.inbox.0.clone()));
        Ok(link)
    }

    /// With no `broker`, the first of the job's servers that answers. `is_proxied` reaches the broker through that.
    pub async fn link(&mut self, broker: Option<&str>, is_proxied: bool) -> Result<Link> {
        if let Some(link) = self.open.get(broker.unwrap_or_default()) {
            return Ok(link.clone());
        }
        let address = broker.map(|url| url.split_once("://").map_or(url, |(_, address)| address).trim_end_matches('/'));
        let servers = match address.filter(|_| !is_proxied) {
            Some(address) => Vec::from_iter(host_and_port(address, None)),
            None => self.login.url.servers.clone(),
        };
        let mut link =
            Err(Error::config("the broker that has the topic advertises no address for this kind of connection"));
        for server in &servers {
            if link.is_err() {
                link = self.connect(server, address.filter(|_| is_proxied).map(str::to_owned)).await;
            }
        }
        Ok(self.open.entry(broker.unwrap_or_default().to_owned()).or_insert(link?).clone())
    }

    /// The next frame that answers no request. It is safe to cancel.
    pub async fn next(&mut self) -> Result<Frame> {
        match self.early.pop_front() {
            Some(frame) => Ok(frame),
            None => self.inbox.1.recv().await.ok_or_else(|| lost("it was closed"))?,
        }
    }

    pub fn try_next(&mut self) -> Result<Option<Frame>> {
        self.early.pop_front().map(Ok).or_else(|| self.inbox.1.try_recv().ok()).transpose()
    }

    /// Sends the frame that `make` gives for a request's id, and returns the answer.
    pub async fn ask(&mut self, link: &Link, make: impl FnOnce(u64) -> Frame) -> Result<BaseCommand> {
        let id = self.next_id();
        link.post(make(id));
        loop {
            let frame = tokio::time::timeout(LONGEST_SILENCE, self.inbox.1.recv()).await.ok().flatten();
            let frame = frame.ok_or_else(|| Error::transient("Pulsar does not answer"))??;
            match (request_of(&frame.command), &frame.command.error) {
                (None, _) => self.early.push_back(frame),
                (Some(other), _) if other != id => {}
                (_, Some(error)) => return Err(refusal(Some(error.error), Some(&error.message))),
                (_, None) => return Ok(frame.command),
            }
        }
    }

    /// The link to the broker that has a topic, or a partition of one.
    pub async fn owner_of(&mut self, topic: &str) -> Result<Link> {
        let mut link = self.link(None, false).await?;
        let mut authoritative = None;
        for _ in 0..MOST_REDIRECTS {
            let lookup = |request_id| command!(Lookup, lookup_topic: CommandLookupTopic { topic: topic.into(), request_id, authoritative, });
            let answer: proto::CommandLookupTopicResponse =
                self.ask(&link, lookup).await?.lookup_topic_response.unwrap_or_default();
            if answer.response.is_none() || answer.response() == LookupType::Failed {
                return Err(refusal(answer.error, answer.message.as_deref()));
            }
            let url =
                if self.login.tls.is_some() { answer.broker_service_url_tls() } else { answer.broker_service_url() };
            link =
                self.link(Some(if url.is_empty() { "://" } else { url }), answer.proxy_through_service_url()).await?;
            if answer.response() == LookupType::Connect {
                return Ok(link);
            }
            authoritative = answer.authoritative;
        }
        Err(Error::transient("the brokers keep pointing to each other"))
    }
}
