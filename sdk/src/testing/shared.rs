//! The state of a fake. A capability's handles are `Send` and `Sync` in WebAssembly, so they must be here too.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Default)]
pub(super) struct Shared<T>(Arc<Mutex<T>>);

impl<T> Shared<T> {
    pub(super) fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    /// A test that has panicked must still be able to drop its handles.
    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn replace(&self, value: T) -> T {
        std::mem::replace(&mut self.lock(), value)
    }

    pub(super) fn take(&self) -> T
    where
        T: Default,
    {
        self.replace(T::default())
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use crate::queue::{Client, QueueSettings};
    use crate::storage::Storage;
    use crate::tcp::Socket;
    use crate::testing::{FakeQueue, FakeStorage, answer_tcp};

    #[test]
    fn a_handle_can_be_used_from_another_thread() {
        let files = FakeStorage::grant("files");
        FakeQueue::grant().create_topic("t", 1);
        answer_tcp("db", |connection| connection.send("hello"));
        let upload = Storage::at("files").create("a").unwrap();
        let client = Client::open(&QueueSettings::default()).unwrap();
        let mut socket = Socket::connect("db").unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| upload.finish().unwrap());
            threads.spawn(|| assert_eq!(client.topics().unwrap().len(), 1));
            threads.spawn(|| assert_eq!(std::io::Read::read(&mut socket, &mut [0]).unwrap(), 1));
        });
        assert_eq!(files.paths(), ["a"]);
    }
}
