//! How to reach HDFS, and what its faults mean.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use hdfs_native::{Client, ClientBuilder, HdfsError};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::ObjectStore;
use object_store::path::Path;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_contract::{Error, Result};

use super::Bucket;
use crate::storage::store::HDFS_UMASK as UMASK;

/// The library always goes by this one.
const USUAL_UMASK: u32 = 0o022;

/// Settings that are left out come from the files in `HADOOP_CONF_DIR`.
#[derive(Default, Deserialize, JsonSchema)]
pub struct HdfsClient {
    /// The default is `HADOOP_USER_NAME`, or else the process's user.
    user: Option<String>,
    /// Hadoop's settings, such as "dfs.ha.namenodes.NAMESERVICE".
    #[serde(default)]
    config: BTreeMap<String, String>,
}

impl HdfsClient {
    fn umask(&self) -> Result<u32> {
        let home = || Some(PathBuf::from(std::env::var_os("HADOOP_HOME")?).join("etc/hadoop"));
        let folder = std::env::var_os("HADOOP_CONF_DIR").map(PathBuf::from).or_else(home);
        let in_file = |name: &str| {
            let text = std::fs::read_to_string(folder.as_ref()?.join(name)).ok()?;
            let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
            let document = roxmltree::Document::parse_with_options(&text, options).ok()?;
            let key = document
                .descendants()
                .rfind(|node| node.has_tag_name("name") && node.text().map(str::trim) == Some(UMASK))?;
            Some(key.parent()?.children().find(|node| node.has_tag_name("value"))?.text()?.to_owned())
        };
        let text =
            self.config.get(UMASK).cloned().or_else(|| in_file("hdfs-site.xml")).or_else(|| in_file("core-site.xml"));
        let parsed = text.map_or(Some(USUAL_UMASK), |text| parse_umask(text.trim()));
        parsed.ok_or_else(|| Error::config(format!("{UMASK} is neither like 027 nor like u=rwx,g=rx,o=")))
    }

    pub(super) fn connect(self, url: &str) -> Result<(Arc<dyn ObjectStore>, Option<Umask>)> {
        let bits = self.umask()?;
        let builder = ClientBuilder::new().with_url(url).with_config(self.config);
        let builder = self.user.into_iter().fold(builder, ClientBuilder::with_user);
        let client = builder.with_io_runtime(Bucket::runtime().handle().clone()).build();
        let client = client.map_err(|error| Error::config(explain(&error)).within(url))?;
        let umask = (bits != USUAL_UMASK).then(|| Umask { client: client.clone(), bits });
        Ok((Arc::new(HdfsObjectStore::new(client)), umask))
    }
}

/// The symbolic form names what is allowed.
fn parse_umask(text: &str) -> Option<u32> {
    let bits = |letters: &str, known: &str, values: &[u32]| {
        letters.chars().try_fold(0, |all, letter| Some(all | values[known.find(letter)?]))
    };
    let allow = |allowed: u32, clause: &str| {
        let (who, what) = clause.trim().split_once('=')?;
        Some(allowed | (bits(who, "ugoa", &[0o700, 0o70, 0o7, 0o777])? & bits(what, "rwx", &[0o444, 0o222, 0o111])?))
    };
    u32::from_str_radix(text, 8).ok().or_else(|| Some(!text.split(',').try_fold(0, allow)? & 0o777))
}

#[derive(Clone)]
pub(super) struct Umask {
    client: Client,
    bits: u32,
}

impl Umask {
    /// Each is made by itself, since the server would give the outer ones the permissions of theirs.
    pub async fn make_folders(&self, file: &Path) -> Result<()> {
        let path = format!("/{file}");
        let mut missing = Vec::new();
        for folder in path.rmatch_indices('/').map(|(end, _)| &path[..end]).filter(|folder| !folder.is_empty()) {
            match self.client.get_file_info(folder).await {
                Err(HdfsError::FileNotFound(_)) => missing.push(folder),
                // A file is open to all until it is complete, so a folder in which Weir stages must not be.
                Ok(found) if folder.contains("/_weir/") && u32::from(found.permission) & self.bits != 0 => {
                    let restricted = self.client.set_permission(folder, u32::from(found.permission) & !self.bits);
                    restricted.await.map_err(|error| classed(explain(&error)))?;
                }
                _ => break,
            }
        }
        for folder in missing.into_iter().rev() {
            self.client.mkdirs(folder, 0o777 & !self.bits, true).await.map_err(|error| classed(explain(&error)))?;
        }
        Ok(())
    }

    pub async fn restrict(&self, file: &Path) -> Result<()> {
        self.client
            .set_permission(&format!("/{file}"), 0o666 & !self.bits)
            .await
            .map_err(|error| classed(explain(&error)))
    }
}

/// The server's messages end in a Java stack trace.
fn explain(error: &HdfsError) -> String {
    match error {
        HdfsError::IOError(error) => format!("{error}: check the host and port, and that the server runs"),
        HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => {
            format!("{}: {}", class.rsplit('.').next().unwrap_or(class), text.lines().next().unwrap_or_default())
        }
        other => format!("{other:?}").lines().next().unwrap_or_default().to_owned(),
    }
}

pub(super) fn fault(error: &object_store::Error) -> Error {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<HdfsError>());
    classed(cause.map_or_else(|| error.to_string(), explain))
}

fn classed(text: String) -> Error {
    let is_any = |words: &[&str]| words.iter().any(|word| text.contains(word));
    if is_any(&["AccessControl", "InvalidPath", "ParentNotDirectory", "SASL", "GSSAPI", "PathComponentTooLong"]) {
        Error::config(text)
    } else if is_any(&["QuotaExceeded"]) {
        Error::internal(format!("{text}. Make room and run again: nothing is lost"))
    } else {
        Error::transient(text)
    }
}
