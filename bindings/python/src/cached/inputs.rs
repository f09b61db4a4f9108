//! What a call read, and whether it is still the same.

use std::{collections::BTreeMap, env, ffi::OsString, os::unix::ffi::OsStrExt, path::Path};

use blockd::{Client, ErrorKind, Result, digest};
use serde::{Deserialize, Serialize};

use super::files::{self, ABSENT};

/// How much a call learned about a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Look {
    Content,
    Listing,
    Status,
    /// For what the call went on to write, whose status is its own doing.
    Existence,
}

/// Something that a call can read.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    WorkingDirectory,
    Path(OsString, Look),
    Name { socket: OsString, name: String },
    Names { socket: OsString, prefix: String },
    Call { socket: OsString, function: String, key: String },
}

/// How it was when it was read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct State {
    pub mark: u128,
    /// The size and hash of a file, by which a new mark may turn out to be harmless.
    pub content: Option<(u64, u128)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Inputs(pub BTreeMap<Subject, State>);

impl Subject {
    /// `client` saves connecting, if it is the subject's store. There is no mark if that fails.
    pub fn mark(&self, client: &Client) -> Option<u128> {
        let ask = |socket: &OsString, ask: &dyn Fn(&Client) -> Result<u128>| {
            let other = (client.socket() != socket).then(|| Client::connect_to(socket));
            match ask(other.transpose().ok()?.as_ref().unwrap_or(client)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Some(ABSENT),
                mark => mark.ok(),
            }
        };
        match self {
            Self::WorkingDirectory => {
                Some(digest::bytes(env::current_dir().ok()?.as_os_str().as_bytes()))
            }
            Self::Path(path, Look::Listing) => Some(files::listing(path.as_ref())),
            Self::Path(path, look) => Some(files::mark(path.as_ref(), *look != Look::Existence)),
            Self::Name { socket, name } => ask(socket, &|store| {
                let info = store.info(name)?;
                // A dataset that lacks partitions is the same dataset.
                let is_lost = info.lost && info.partitions.is_none();
                let mark = u128::from(info.created_ms) << 64 | u128::from(info.version);
                Ok(if is_lost { !mark } else { mark })
            }),
            Self::Names { socket, prefix } => ask(socket, &|store| {
                let names: Vec<_> = store.list(prefix)?.into_iter().map(|info| info.name).collect();
                Ok(digest::bytes(format!("{names:?}").as_bytes()))
            }),
            Self::Call { socket, function, key } => ask(socket, &|store| {
                Ok(store.slot(function, key)?.note()?.map_or(ABSENT, |note| note.version.into()))
            }),
        }
    }

    pub fn path(&self) -> Option<&Path> {
        let Self::Path(path, _) = self else { return None };
        Some(path.as_ref())
    }

    /// Its kind and its name.
    pub fn describe(&self) -> (&'static str, OsString) {
        match self {
            Self::WorkingDirectory => ("the working", "directory".into()),
            Self::Path(path, Look::Content) => ("file", path.clone()),
            Self::Path(path, Look::Listing) => ("directory", path.clone()),
            Self::Path(path, _) => ("path", path.clone()),
            Self::Name { name, .. } => ("store name", format!("{name:?}").into()),
            Self::Names { prefix, .. } => ("the list of names from", format!("{prefix:?}").into()),
            Self::Call { function, .. } => ("a cached call of", function.into()),
        }
    }

    /// Words the change from one mark to another.
    pub fn change(&self, before: u128, now: Option<u128>) -> String {
        let (kind, name) = self.describe();
        let verb = match (before, now) {
            (_, None) => "cannot be checked",
            (ABSENT, _) => "has appeared",
            (_, Some(ABSENT)) => "is gone",
            _ => "changed",
        };
        format!("{kind} {} {verb}", name.display())
    }
}

impl Inputs {
    pub fn with(&self, subject: Subject, mark: u128) -> Self {
        let mut inputs = self.clone();
        inputs.0.insert(subject, State { mark, content: None });
        inputs
    }

    /// What is no longer as it was. A file that has only been touched gets its new mark.
    pub fn changes(&mut self, client: &Client) -> impl Iterator<Item = String> {
        self.0.iter_mut().filter_map(move |(subject, state)| {
            let now = subject.mark(client);
            if now == Some(state.mark) {
                return None;
            }
            if let (Some(path), Some(content), Some(mark)) = (subject.path(), state.content, now) {
                files::settle(path);
                if files::content(path, Some(content.0)) == Some(content) {
                    state.mark = mark;
                    return None;
                }
            }
            Some(subject.change(state.mark, now))
        })
    }
}
