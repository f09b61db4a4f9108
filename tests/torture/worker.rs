//! A client that makes calls, and records what it asked and what it saw.

use std::{
    fs,
    os::unix::process::parent_id,
    panic::{self, AssertUnwindSafe},
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use arrow_array::RecordBatch;
use blockd::{
    CheckpointOptions, Client, Error, ErrorKind, Kind, Level, PersistOptions, PutOptions, Result,
    Source, View,
};
use fastrand::Rng;
use serde::{Deserialize, Serialize};

use crate::{
    history::{Event, Op, Outcome, PAIR, PATH, Recorder, Way},
    support::{KIB, MIB},
    values::Value,
};

const NAMES: u32 = 24;
const PAIRS: u32 = 3;
const MAX_VIEWS: usize = 4;

/// Keeps a client from filling the history while no daemon answers.
const RETRY_DELAY: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub actor: u32,
    pub socket: PathBuf,
    pub history: PathBuf,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Random calls at these levels, until it is killed.
    Random {
        seed: u64,
        levels: Vec<Level>,
        has_datasets: bool,
    },
    Script(Vec<Op>),
}

/// The whole of a client process.
pub fn main(job: &Path) {
    let Job { actor, socket, history, work } =
        serde_json::from_slice(&fs::read(job).unwrap()).unwrap();
    let parent = parent_id();
    let store = loop {
        match Client::connect_to(&socket) {
            Ok(store) => break store,
            Err(_) if parent_id() == parent => thread::sleep(RETRY_DELAY),
            Err(_) => return,
        }
    };
    let mut worker = Worker::new(actor, store, &history);
    match work {
        Work::Script(ops) => ops.into_iter().for_each(|op| drop(worker.call(op))),
        Work::Random { seed, levels, has_datasets } => {
            let mut random = Rng::with_seed(seed);
            for serial in (u64::from(actor) << 20..).take_while(|_| parent_id() == parent) {
                let op = choose(&mut random, serial, &levels);
                let is_dataset = matches!(
                    op,
                    Op::Compute(..) | Op::Put { way: Way::Dataset | Way::Checkpoint, .. }
                );
                if is_dataset && !has_datasets {
                    continue;
                }
                let outcomes = worker.call(op);
                if let Outcome::Failed(ErrorKind::Unavailable | ErrorKind::NotEnoughReplicas, _) =
                    outcomes[0]
                {
                    thread::sleep(RETRY_DELAY);
                }
            }
        }
    }
}

fn choose(random: &mut Rng, serial: u64, levels: &[Level]) -> Op {
    // Some names are seldom written, so that their values live through several faults.
    let mut name = || format!("name {}", random.u32(..NAMES).min(random.u32(..NAMES)));
    let (name, others) = (name(), vec![name(), name(), name()]);
    let pair = random.u32(..PAIRS);
    let pair = vec![format!("{PAIR}{pair}a"), format!("{PAIR}{pair}b")];
    let level = levels[random.usize(..levels.len())];
    let len = match random.u8(..20) {
        ..6 => random.usize(..2000),
        6..9 => 64 * KIB - 2 + random.usize(..5),
        9..17 => random.usize(..MIB),
        17 => 2 * MIB - 2 + random.usize(..5),
        _ => random.usize(2 * MIB..5 * MIB),
    };
    let (value, small) = (Value::new(serial, len), Value::new(serial, len / 8));
    let way = random.choice([Way::Slice, Way::Stream, Way::InPlace, Way::Table]).unwrap();
    match random.u8(..100) {
        ..26 => Op::put(&name, value, level, way),
        26..28 => {
            Op::Put { names: vec![name], value, level, way, ttl_ms: Some(random.u64(1..500)) }
        }
        28..32 => Op::Put { names: pair, value, level, way: Way::Slice, ttl_ms: None },
        32..35 => Op::put(&name, small, level, Way::Dataset),
        35..38 => Op::put(&name, small, level, Way::Checkpoint),
        38..40 => Op::Compute(small, level),
        40..45 => Op::Delete(vec![name]),
        45 => Op::Delete(pair),
        46..54 => Op::Persist(name, level),
        54..56 => Op::Flush,
        56..58 => Op::Survey,
        58..66 => Op::Review,
        66..70 => Op::Get(pair),
        70..74 => Op::Get(others),
        _ => Op::Get(vec![name]),
    }
}

enum Held {
    Bytes(View),
    Rows(Vec<RecordBatch>),
}

impl Held {
    fn value(&self) -> Option<Value> {
        match self {
            Self::Bytes(view) => Value::of_bytes(view),
            Self::Rows(batches) => Value::of_rows(batches),
        }
    }
}

pub struct Worker {
    actor: u32,
    store: Client,
    recorder: Recorder,
    views: Vec<(Value, Held)>,
}

impl Worker {
    pub fn new(actor: u32, store: Client, history: &Path) -> Self {
        Self { actor, store, recorder: Recorder::open(history), views: Vec::new() }
    }

    pub fn call(&mut self, op: Op) -> Vec<Outcome> {
        self.recorder.record(Event::Call(self.actor, op.clone()));
        let outcomes = panic::catch_unwind(AssertUnwindSafe(|| match &op {
            Op::Get(names) => self.get(names),
            op => vec![self.perform(op).unwrap_or_else(failed)],
        }));
        let outcomes = outcomes.unwrap_or_else(|_| vec![Outcome::Wrong("it panicked".into())]);
        self.recorder.record(Event::Return(self.actor, outcomes.clone()));
        outcomes
    }

    fn get(&mut self, names: &[String]) -> Vec<Outcome> {
        let opened = match names {
            [path] if path.starts_with(PATH) => {
                let rows = self.store.restore_dataset(path).and_then(|d| d.collect()?.collect());
                return vec![self.keep(rows.map(Held::Rows).map_err(unfinished_as_absent))];
            }
            [name] => vec![self.store.open(name)],
            names => self
                .store
                .get_many(names)
                .unwrap_or_else(|error| names.iter().map(|_| Err(error.clone())).collect()),
        };
        let read = |value: blockd::Value| match value.meta().kind {
            Kind::Table => value.into_table()?.collect().map(Held::Rows),
            _ => value.into_view().map(Held::Bytes),
        };
        opened.into_iter().map(|value| self.keep(value.and_then(read))).collect()
    }

    fn keep(&mut self, held: Result<Held>) -> Outcome {
        match held.map(|held| (held.value(), held)) {
            Err(error) => failed(error),
            Ok((None, _)) => Outcome::Wrong("wrong bytes: a get gave what nobody put".into()),
            Ok((Some(value), held)) => {
                self.views.insert(0, (value, held));
                self.views.truncate(MAX_VIEWS);
                Outcome::Found(value)
            }
        }
    }

    fn perform(&self, op: &Op) -> Result<Outcome> {
        let store = &self.store;
        match *op {
            Op::Get(_) => unreachable!("it has an outcome for each name"),
            Op::Put { ref names, value, level, way, ttl_ms } => self.put(
                names,
                value,
                way,
                PutOptions { level, ttl: ttl_ms.map(Duration::from_millis) },
            )?,
            Op::Delete(ref names) => drop(store.delete_many(names)?),
            Op::Persist(ref name, level) => store.persist(name, level)?,
            Op::Flush => store.flush()?,
            Op::Compute(value, level) => {
                let dataset = value.dataset(store)?.persist(level)?;
                let computed = dataset.collect()?.collect()?;
                let saved = dataset.checkpoint(Default::default())?.unpersist()?.collect()?;
                if [computed, saved.collect()?].iter().any(|b| Value::of_rows(b) != Some(value)) {
                    return Ok(Outcome::Wrong("wrong bytes: a dataset has other rows".into()));
                }
            }
            Op::Survey => {
                store.list("")?;
                let tiers = store.stats()?.tiers;
                if tiers.iter().any(|(_, tier)| tier.used > tier.capacity) {
                    return Ok(Outcome::Wrong(format!("a budget is broken: {tiers:?}")));
                }
            }
            Op::Review => {
                if let Some((value, _)) = self.views.iter().find(|(v, h)| h.value() != Some(*v)) {
                    return Ok(Outcome::Wrong(format!("wrong bytes: a view of {value:?} changed")));
                }
            }
        }
        Ok(Outcome::Done)
    }

    fn put(&self, names: &[String], value: Value, way: Way, options: PutOptions) -> Result<()> {
        let (store, name, level) = (&self.store, &names[0], options.level);
        match way {
            Way::Slice => {
                let bytes = value.bytes();
                store.put_many(names.iter().map(|name| (&**name, &bytes)), options)
            }
            Way::Stream => store.put(name, Source::reader(&*value.bytes()), options),
            Way::InPlace => {
                let bytes = value.bytes();
                let mut draft = store.create(name, Kind::Bytes, bytes.len() as u64, options)?;
                draft.copy_from_slice(&bytes);
                draft.publish()
            }
            Way::Table => store.put(name, &value.table(), options),
            Way::Dataset => {
                let options = PersistOptions { name: Some(name.clone()), ..level.into() };
                value.dataset(store)?.persist(options)?.count().map(drop)
            }
            Way::Checkpoint => {
                let (meta, is_path) = (format!("{value:?}"), name.starts_with(PATH));
                let options = CheckpointOptions {
                    path: is_path.then(|| name.into()),
                    name: (!is_path).then(|| name.clone()),
                    meta: Some(meta.clone()),
                    ..Default::default()
                };
                let saved = value.dataset(store)?.persist(level)?.checkpoint(options)?;
                assert_eq!(saved.meta(), Some(meta));
                Ok(())
            }
        }
    }
}

fn failed(error: Error) -> Outcome {
    Outcome::Failed(error.kind(), error.to_string())
}

/// A directory with no manifest is a checkpoint that was never committed.
fn unfinished_as_absent(error: Error) -> Error {
    match error.message().contains("no manifest") {
        true => Error::new(ErrorKind::NotFound, error.message()),
        false => error,
    }
}
