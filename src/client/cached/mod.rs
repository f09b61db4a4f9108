//! Results that are computed once, across threads, processes and restarts.

pub mod digest;
mod slot;

use std::{cell::RefCell, collections::BTreeMap, time::Instant};

use serde::Serialize;

pub use self::slot::{Note, Slot, Turn};
use super::{Client, PutOptions, Source, Table, Value, View, claim::patiently};
use crate::{
    protocol::RESULT_PREFIX,
    types::{Error, ErrorKind, Result},
};

thread_local! {
    /// The slots that this thread is computing, outermost first.
    static COMPUTING: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

/// Keeps a slot in [`COMPUTING`], through a panic too.
struct Computing;

impl Computing {
    fn begin(slot: &Slot) -> Self {
        COMPUTING.with_borrow_mut(|slots| slots.push(slot.id().to_owned()));
        Self
    }
}

impl Drop for Computing {
    fn drop(&mut self) {
        COMPUTING.with_borrow_mut(Vec::pop);
    }
}

/// The stored results of one function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct FunctionInfo {
    /// Its name.
    pub function: String,
    /// How many results there are.
    pub entries: u64,
    /// Their bytes before compression.
    pub size: u64,
    /// How often they have been read since the daemon started.
    pub hits: u64,
    /// How long computing them for each of those reads would have taken.
    pub saved_ms: u64,
}

impl Client {
    /// The bytes that `function` gives for `key`. If they are not stored, one caller computes them
    /// while the others wait, and another takes over if it fails or dies.
    ///
    /// The key must cover all that the result depends on; [`digest`] makes one from bulk data. A
    /// result may be evicted at any time, and one that finds no room is still returned.
    ///
    /// ```
    /// # let _daemon = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/example_daemon.rs"));
    /// use blockd::{Client, Level};
    ///
    /// let store = Client::connect()?;
    /// let render = || Ok::<_, blockd::Error>(vec![0; 1 << 20]);
    /// let tile = store.cached("render", "zoom 3, x 1, y 4", Level::default(), render)?;
    /// # Ok::<(), blockd::Error>(())
    /// ```
    pub fn cached<E: From<Error>>(
        &self,
        function: &str,
        key: &str,
        options: impl Into<PutOptions>,
        compute: impl FnOnce() -> Result<Vec<u8>, E>,
    ) -> Result<View, E> {
        let compute = || compute().map(|bytes| View::copy_of(&bytes));
        let slot = self.slot(function, key)?;
        once(&slot, options.into(), compute, |view| Ok(view[..].into()), Value::into_view)
    }

    /// As [`Self::cached`], for a table.
    pub fn cached_table<E: From<Error>>(
        &self,
        function: &str,
        key: &str,
        options: impl Into<PutOptions>,
        compute: impl FnOnce() -> Result<Table, E>,
    ) -> Result<Table, E> {
        let slot = self.slot(function, key)?;
        let read = |value: Value| value.into_table()?.load();
        once(&slot, options.into(), compute, |table| Ok(Source::stream(table.batches()?)), read)
    }

    /// Every function that has a stored result, in the order of their names.
    pub fn cached_functions(&self) -> Result<Vec<FunctionInfo>> {
        let mut functions = BTreeMap::<String, (FunctionInfo, u128)>::new();
        for info in self.list(RESULT_PREFIX)? {
            let Some((function, _)) = slot::parse_value_name(&info.name) else { continue };
            let (total, saved_ns) = functions.entry(function.to_owned()).or_default();
            let reuse = info.reuse.unwrap_or_default();
            total.entries += 1;
            total.size += info.size;
            total.hits += reuse.hits;
            *saved_ns += u128::from(reuse.hits) * u128::from(reuse.cost_ns);
        }
        let finish = |(function, (total, saved_ns))| FunctionInfo {
            function,
            saved_ms: (saved_ns / 1_000_000_u128) as u64,
            ..total
        };
        Ok(functions.into_iter().map(finish).collect())
    }
}

fn once<T, E: From<Error>>(
    slot: &Slot,
    options: PutOptions,
    compute: impl FnOnce() -> Result<T, E>,
    write: impl for<'a> Fn(&'a T) -> Result<Source<'a>>,
    read: impl Fn(Value) -> Result<T>,
) -> Result<T, E> {
    options.ttl_ms()?;
    let find = || match slot.note()? {
        Some(note) => slot.read(&note, &read),
        None => Ok(None),
    };
    let _turn = loop {
        if let Some(found) = find()? {
            return Ok(found);
        }
        if let Some(turn) = slot.try_turn()? {
            // Its last holder may have stored it in between.
            match find()? {
                Some(found) => return Ok(found),
                None => break Some(turn),
            }
        }
        let computing = COMPUTING.with_borrow(Vec::clone);
        if slot.wait(&computing)? {
            break None;
        }
    };
    let (_computing, started) = (Computing::begin(slot), Instant::now());
    let result = compute()?;
    let cost = started.elapsed();
    match patiently(|| slot.store(write(&result)?, &[], options, cost)) {
        Err(error) if !matches!(error.kind(), ErrorKind::StoreFull | ErrorKind::Unavailable) => {
            Err(error.into())
        }
        _ => Ok(result),
    }
}
