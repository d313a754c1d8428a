//! A file on its way to S3 or HDFS: one request if it is small, else in parts.

use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayloadMut};
use tokio::task::JoinHandle;
use weir_contract::{Error, Result};

use super::Bucket;

const FIRST_PART_BYTES: usize = 5 << 20;
/// S3 takes 10,000 parts. Doubling their size this often reaches its largest file.
const PARTS_PER_DOUBLING: usize = 1000;

pub(in crate::storage) struct BucketUpload {
    bucket: Bucket,
    path: String,
    key: Path,
    buffer: PutPayloadMut,
    multipart: Option<Box<dyn MultipartUpload>>,
    parts: usize,
    /// One part is sent while the next is filled.
    sending: Option<JoinHandle<object_store::Result<()>>>,
}

fn empty_buffer() -> PutPayloadMut {
    PutPayloadMut::new().with_block_size(256 << 10)
}

impl BucketUpload {
    pub(super) fn new(bucket: Bucket, path: &str, key: Path) -> Self {
        Self { bucket, path: path.to_owned(), key, buffer: empty_buffer(), multipart: None, parts: 0, sending: None }
    }

    fn checked<T>(&self, result: object_store::Result<T>) -> Result<T> {
        result.map_err(|error| self.bucket.fault("write", &self.path, &error))
    }

    pub(in crate::storage) async fn write(&mut self, mut data: &[u8]) -> Result<()> {
        while !data.is_empty() {
            let room = (FIRST_PART_BYTES << (self.parts / PARTS_PER_DOUBLING)) - self.buffer.content_length();
            let (piece, rest) = data.split_at(room.min(data.len()));
            self.buffer.extend_from_slice(piece);
            if piece.len() == room {
                self.send_part().await?;
            }
            data = rest;
        }
        Ok(())
    }

    async fn await_part(&mut self) -> Result<()> {
        match self.sending.take() {
            Some(sending) => self.checked(sending.await.map_err(Error::internal)?),
            None => Ok(()),
        }
    }

    async fn send_part(&mut self) -> Result<()> {
        self.await_part().await?;
        let mut multipart = match self.multipart.take() {
            Some(multipart) => multipart,
            None => {
                if let Some(umask) = &self.bucket.umask {
                    umask.make_folders(&self.key).await?;
                }
                self.checked(self.bucket.store.put_multipart(&self.key).await)?
            }
        };
        self.sending =
            Some(tokio::spawn(multipart.put_part(std::mem::replace(&mut self.buffer, empty_buffer()).freeze())));
        self.multipart = Some(multipart);
        self.parts += 1;
        Ok(())
    }

    pub(in crate::storage) async fn finish(mut self) -> Result<()> {
        if self.parts > 0 && !self.buffer.is_empty() {
            self.send_part().await?;
        }
        self.await_part().await?;
        let multipart = self.multipart.take();
        let content = std::mem::take(&mut self.buffer).freeze();
        let finished = match multipart {
            Some(mut multipart) => self.bucket.making(&self.path, multipart.complete()).await?,
            None => self.bucket.making(&self.path, self.bucket.store.put(&self.key, content)).await?,
        };
        self.checked(finished).map(drop)
    }
}

impl Drop for BucketUpload {
    fn drop(&mut self) {
        self.sending.take().inspect(|sending| sending.abort());
        if let Some(mut multipart) = self.multipart.take() {
            Bucket::runtime().spawn(async move { multipart.abort().await });
        }
    }
}
