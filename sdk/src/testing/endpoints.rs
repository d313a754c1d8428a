//! The fakes that this thread's test has put behind the names of endpoints.

use std::cell::RefCell;
use std::collections::BTreeMap;

use serde_json::Value;
use weir_contract::documents::EndpointInfo;

use super::{FakeQueue, FakeStorage, tcp};
use crate::{Context, Error};

#[derive(Clone)]
pub(super) enum Fake {
    Storage(FakeStorage),
    Queue(FakeQueue),
    Tcp(tcp::Listener),
}

thread_local! {
    static GRANTED: RefCell<BTreeMap<String, Fake>> = RefCell::default();
}

pub(super) fn grant(endpoint: &str, fake: Fake) {
    GRANTED.with_borrow_mut(|granted| granted.insert(endpoint.to_owned(), fake));
}

pub(super) fn granted(endpoint: &str) -> Option<Fake> {
    GRANTED.with_borrow(|granted| granted.get(endpoint).cloned())
}

impl Fake {
    /// Returns what it was before.
    fn replace_read_only(&self, is_read_only: bool) -> bool {
        match self {
            Self::Storage(storage) => storage.replace_read_only(is_read_only),
            Self::Queue(cluster) => cluster.replace_read_only(is_read_only),
            Self::Tcp(_) => false,
        }
    }
}

/// Keeps the granted fakes read-only while it lives, as they are for a source. It holds what each was before.
pub(super) struct ReadOnly(Vec<(bool, Fake)>);

impl ReadOnly {
    pub(super) fn begin() -> Self {
        let restrict = |fake: &Fake| (fake.replace_read_only(true), fake.clone());
        Self(GRANTED.with_borrow(|granted| granted.values().map(restrict).collect()))
    }
}

impl Drop for ReadOnly {
    fn drop(&mut self) {
        for (was_read_only, fake) in &self.0 {
            fake.replace_read_only(*was_read_only);
        }
    }
}

pub(super) fn not_granted(endpoint: &str, function: &str) -> Error {
    Error::config(format!("the test has not called `{function}` for the endpoint \"{endpoint}\""))
}

/// What the host would tell a stage with these options, the fakes that are granted so far, and one slot.
/// Its run ends once it has caught up. Change any field to suit the test.
pub fn context(options: Value) -> Context {
    let info = |(name, fake): (&String, &Fake)| {
        let url = match fake {
            Fake::Storage(_) => format!("file:///fake/{name}"),
            Fake::Queue(_) => "kafka://fake:9092".to_owned(),
            Fake::Tcp(_) => "tcp://fake:1".to_owned(),
        };
        let location = if matches!(fake, Fake::Storage(_)) { url.clone() } else { String::new() };
        (name.clone(), EndpointInfo { url, location, ..EndpointInfo::default() })
    };
    Context {
        job: "test".into(),
        stage: "stage".into(),
        options,
        endpoints: GRANTED.with_borrow(|granted| granted.iter().map(info).collect()),
        parallelism: 1,
        widest_parallelism: 1,
        checkpoint_interval_ms: 10_000,
        until_caught_up: true,
        owner: format!("{:016x}", 1),
        run: format!("{:016x}", crate::system::random()),
        fence: 1,
        ..Context::default()
    }
}
