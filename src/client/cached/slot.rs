//! Where one result is kept, and the turns that callers take at computing it.
//!
//! A result is two blocks that are committed together: its value, and a small note from which a
//! binding tells whether the value still holds. The right to compute is on a third name that is
//! never stored, so that it can be had for a stale result as for a missing one.

use std::time::Duration;

use crate::{
    client::{
        Client, PutOptions, Source, Value, View,
        claim::{Claim, Looked, patiently},
        put::Batch,
    },
    protocol::{Computed, Mode, RESULT_PREFIX, Token},
    types::{
        Error, ErrorKind, Info, Level, Result,
        limits::{MAX_BATCH_NAMES, MAX_NAME_BYTES},
    },
};

const VALUE: &str = "\0v";
const NOTE: &str = "\0n";
const TURN: &str = "\0t";
/// Holds the id of the slot that this one's computation is waiting for.
const AWAITS: &str = "\0w";

/// Outlasts one wait, after which a waiter says so again.
const AWAITS_TTL: Duration = Duration::from_secs(1);

/// The place of one result. [`Client::cached`] is the usual way to use one.
#[derive(Clone, Debug)]
pub struct Slot {
    client: Client,
    id: String,
}

/// What was stored beside a result.
#[derive(Debug)]
pub struct Note {
    /// As given to [`Slot::store`].
    pub bytes: View,
    /// Different each time that the result is stored.
    pub version: u64,
    /// Whether this process's user stored it.
    pub is_own: bool,
}

/// The right to compute a result. Dropping it lets a waiter go on.
pub struct Turn(#[allow(dead_code, reason = "it is held for its drop")] Claim);

/// The function and the key.
pub fn parse_value_name(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix(RESULT_PREFIX)?.strip_suffix(VALUE)?.split_once('\0')
}

impl Client {
    /// The place of the result of `function` for `key`.
    pub fn slot(&self, function: &str, key: &str) -> Result<Slot> {
        let id = format!("{RESULT_PREFIX}{function}\0{key}");
        let limit = MAX_NAME_BYTES - RESULT_PREFIX.len() - 1 - VALUE.len();
        if function.len() + key.len() > limit || function.contains('\0') || key.contains('\0') {
            return Err(Error::invalid(format!(
                "cannot cache {function:?}: its name and key must have no NUL, and at most {limit} \
                 bytes together. Use a digest as the key."
            )));
        }
        Ok(Slot { client: self.clone(), id })
    }

    /// The keys that start with `prefix` and have been computed, the latest last. The value of one
    /// may have been evicted since.
    pub fn cached_keys(&self, function: &str, prefix: &str) -> Result<Vec<String>> {
        let start = self.slot(function, "")?.id;
        let mut infos = self.list(&format!("{start}{prefix}"))?;
        infos.sort_by_key(|info| info.version);
        let key = |info: &Info| Some(info.name.strip_prefix(&start)?.strip_suffix(NOTE)?.into());
        Ok(infos.iter().filter_map(key).collect())
    }

    /// Deletes the results of `function` whose keys start with `prefix`. Returns how many.
    pub fn forget(&self, function: &str, prefix: &str) -> Result<u64> {
        let infos = self.list(&self.slot(function, prefix)?.id)?;
        let names: Vec<_> = infos.iter().map(|info| &*info.name).collect();
        // Small enough for a frame, however long the names are.
        for names in names.chunks(MAX_BATCH_NAMES / 10) {
            self.delete_many(names)?;
        }
        Ok(names.iter().filter(|name| name.ends_with(VALUE)).count() as u64)
    }
}

/// A damaged result is a missing one.
fn unless_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    read.or_else(|error| if error.kind() == ErrorKind::Corrupt { Ok(None) } else { Err(error) })
}

impl Slot {
    /// Names the slot among those that a caller of [`Self::wait`] is computing.
    pub fn id(&self) -> &str {
        &self.id
    }

    fn name(&self, suffix: &str) -> String {
        [&self.id, suffix].concat()
    }

    fn block<T>(&self, name: &str, read: impl Fn(Value) -> Result<Option<T>>) -> Result<Option<T>> {
        unless_damaged(patiently(|| match self.client.look(name, None)? {
            Looked::Stored(value, true) => read(self.client.promote(name, value)?),
            Looked::Stored(value, false) => read(value),
            _ => Ok(None),
        }))
    }

    /// The note of the stored result.
    pub fn note(&self) -> Result<Option<Note>> {
        self.block(&self.name(NOTE), |value| {
            let (version, is_own) = (value.meta.version, value.is_own());
            Ok(Some(Note { bytes: value.into_view()?, version, is_own }))
        })
    }

    /// Reads the value that was stored with `note`, unless it is gone. This counts as a hit.
    pub fn read<T>(&self, note: &Note, read: impl Fn(Value) -> Result<T>) -> Result<Option<T>> {
        // A commit numbers the value before its note, so a higher number is a later result's.
        self.block(&self.name(VALUE), |value| {
            (value.meta.version < note.version).then(|| read(value)).transpose()
        })
    }

    /// Whether a value is stored. This does not count as a hit.
    pub fn has_value(&self) -> Result<bool> {
        self.client.contains(&self.name(VALUE))
    }

    /// The right to compute the result, unless someone else has it.
    pub fn try_turn(&self) -> Result<Option<Turn>> {
        let name = self.name(TURN);
        match patiently(|| self.client.as_holder(|holder| self.client.look(&name, Some(holder))))? {
            Looked::Missing(_, claim) => Ok(claim.map(Turn)),
            _ => Ok(None),
        }
    }

    /// Waits a moment for whoever has the turn. Returns [`Self::is_deadlocked`].
    pub fn wait(&self, computing: &[String]) -> Result<bool> {
        if self.is_deadlocked(computing)? {
            return Ok(true);
        }
        patiently(|| self.client.await_computing(&self.name(TURN))).map(|()| false)
    }

    /// Whether whoever has the turn is waiting, through any number of others, for one of the slots
    /// that the caller is `computing`. The caller must then compute without the turn.
    pub fn is_deadlocked(&self, computing: &[String]) -> Result<bool> {
        let mut seen = Vec::new();
        let mut next = (!computing.is_empty()).then(|| self.id.clone());
        while let Some(id) = next.filter(|id| !seen.contains(id)) {
            if computing.contains(&id) {
                return Ok(true);
            }
            next = self.block(&format!("{id}{AWAITS}"), |value| {
                Ok(String::from_utf8(value.into_view()?.to_vec()).ok())
            })?;
            seen.push(id);
        }
        for id in computing {
            let mode = result_mode(AWAITS_TTL, Some(AWAITS_TTL.as_millis() as u64));
            let (name, level) = (format!("{id}{AWAITS}"), Level::MEMORY_AND_DISK);
            // After a failure, the next wait says it again.
            let _ = self.client.put_copy(&name, mode, level, self.id.as_str().into());
        }
        Ok(false)
    }

    /// Replaces the result, which took `cost` to compute. Returns the version of its note.
    pub fn store(
        &self,
        value: Source,
        note: &[u8],
        options: PutOptions,
        cost: Duration,
    ) -> Result<u64> {
        let mode = result_mode(cost, options.ttl_ms()?);
        let (value_name, note_name) = (self.name(VALUE), self.name(NOTE));
        // A write is not repeated, so a read finds out first whether the daemon has been restarted.
        self.client.daemon_pid()?;
        let mut batch = Batch::new(self.client.pool.lease()?);
        batch.add(&value_name, mode, options.level, value)?;
        batch.add(&note_name, mode, options.level, note.into())?;
        batch.commit()?;
        match self.client.info(&note_name) {
            // It has expired or been evicted already, and no note has this version.
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(u64::MAX),
            info => Ok(info?.version),
        }
    }
}

fn result_mode(cost: Duration, ttl_ms: Option<u64>) -> Mode {
    Mode::Computed(Computed {
        // The turn is on another name, and ends by itself.
        token: Token { holder: 0, serial: 0 },
        revision: 0,
        cost_ns: cost.as_nanos() as u64,
        is_droppable: true,
        digest: 0,
        ttl_ms,
    })
}
