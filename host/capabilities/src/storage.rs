//! The `storage` capability: files under a fixed prefix, on disk or S3.

mod bucket;
mod disk;
mod selection;
mod store;

use std::sync::Arc;

pub use bucket::S3Client;
pub use store::{Store, Upload};
use wasmtime::component::Resource;
use weir_contract::{Error, Result};

use crate::bindings::types;
pub use crate::bindings::weir::connector::storage::Object;
use crate::bindings::weir::connector::storage::{Host, HostUpload};
use crate::{Capabilities, Endpoint};

const LONGEST_READ: u32 = 64 << 20;

type Reply<T> = Result<T, types::Error>;

impl Capabilities {
    fn store(&self, endpoint: &str) -> Result<Arc<Store>> {
        match self.grants.endpoint(endpoint)? {
            Endpoint::Storage(store) => Ok(store.clone()),
            _ => Err(Error::config("the URL must be a path, or begin with s3://")),
        }
    }
}

impl Host for Capabilities {
    fn list_files(&mut self, endpoint: String, folder: String) -> Reply<Vec<Object>> {
        Ok(self.store(&endpoint)?.list(&mut self.waiter, &folder)?)
    }

    fn stat(&mut self, endpoint: String, path: String) -> Reply<Option<Object>> {
        Ok(self.store(&endpoint)?.stat(&mut self.waiter, &path)?)
    }

    fn read(&mut self, endpoint: String, object: Object, offset: u64, length: u32) -> Reply<Vec<u8>> {
        Ok(self.store(&endpoint)?.read(&mut self.waiter, &object, offset, length.min(LONGEST_READ).into())?)
    }

    fn create(&mut self, endpoint: String, path: String) -> Reply<Resource<Upload>> {
        let upload = self.store(&endpoint)?.create(&path)?;
        Ok(self.hold(upload)?)
    }

    fn rename(&mut self, endpoint: String, origin: String, destination: String) -> Reply<bool> {
        Ok(self.store(&endpoint)?.rename(&mut self.waiter, &origin, &destination)?)
    }

    fn delete(&mut self, endpoint: String, path: String) -> Reply<()> {
        Ok(self.store(&endpoint)?.delete(&mut self.waiter, &path)?)
    }
}

impl HostUpload for Capabilities {
    fn write(&mut self, handle: Resource<Upload>, data: Vec<u8>) -> Reply<()> {
        let (upload, waiter) = self.held(&handle)?;
        Ok(upload.write(waiter, &data)?)
    }

    fn finish(&mut self, handle: Resource<Upload>) -> Reply<()> {
        let (upload, waiter) = self.held(&handle)?;
        Ok(upload.finish(waiter)?)
    }

    fn drop(&mut self, handle: Resource<Upload>) -> wasmtime::Result<()> {
        self.handles.delete(handle)?;
        Ok(())
    }
}
