//! What every process did and saw, in one file. It knows nothing of how daemons are run.

use std::{
    collections::HashMap,
    fmt,
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use blockd::{ErrorKind, Level};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::values::Value;

/// Microseconds of the monotonic clock, which all processes share.
pub type Time = u64;
pub const NEVER: Time = Time::MAX;

/// Names with this prefix are written only in pairs, so a snapshot must find both alike.
pub const PAIR: &str = "pair ";

/// Names with this prefix are the paths of checkpoints that belong to the user.
pub const PATH: &str = "/";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Way {
    Slice,
    Stream,
    InPlace,
    Table,
    /// A shuffled dataset, persisted under the name and then filled.
    Dataset,
    /// A shuffled dataset, checkpointed under the name or at the path.
    Checkpoint,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    Put {
        names: Vec<String>,
        value: Value,
        level: Level,
        way: Way,
        ttl_ms: Option<u64>,
    },
    Delete(Vec<String>),
    Get(Vec<String>),
    Persist(String, Level),
    Flush,
    /// Reads a dataset with no name, before and after a checkpoint.
    Compute(Value, Level),
    /// Lists the names, and compares each tier with its budget.
    Survey,
    /// Reads again the views that earlier gets have left.
    Review,
}

impl Op {
    pub fn put(name: &str, value: Value, level: Level, way: Way) -> Self {
        Self::Put { names: vec![name.into()], value, level, way, ttl_ms: None }
    }

    pub fn names(&self) -> &[String] {
        match self {
            Self::Put { names, .. } | Self::Delete(names) | Self::Get(names) => names,
            Self::Persist(name, _) => std::slice::from_ref(name),
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    Found(Value),
    Failed(ErrorKind, String),
    /// Wrong whatever else happened: bytes that nobody wrote, a broken budget or a panic.
    Wrong(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    ClientKill,
    Stop,
    Kill,
    PowerCut,
    /// Bits are flipped in the stored values, after a clean stop.
    Damage,
    /// One daemon of several comes to harm, and the copies are restored before it is over.
    Peer,
    /// Writes and fsyncs fail for a while.
    FailingDisk,
}

impl Fault {
    pub fn ends_daemon(self) -> bool {
        !matches!(self, Self::ClientKill | Self::FailingDisk)
    }
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Call(u32, Op),
    /// One outcome for each name of a get, and else one.
    Return(u32, Vec<Outcome>),
    Died(u32),
    Strike(Fault),
    /// Whatever the fault ends has ended.
    Struck,
    Recovered,
}

pub struct Call {
    pub actor: u32,
    pub op: Op,
    pub start: Time,
    /// When it returned, or its process was known to be dead.
    pub end: Time,
    /// Empty if it never returned.
    pub outcomes: Vec<Outcome>,
}

pub struct Outage {
    pub fault: Fault,
    pub start: Time,
    pub struck: Time,
    pub recovered: Time,
}

#[derive(Default)]
pub struct History {
    pub calls: Vec<Call>,
    pub outages: Vec<Outage>,
}

pub struct Recorder {
    file: File,
    pub path: PathBuf,
}

impl Recorder {
    pub fn open(path: &Path) -> Self {
        Self {
            file: File::options().create(true).append(true).open(path).unwrap(),
            path: path.into(),
        }
    }

    pub fn record(&self, event: Event) {
        let now = clock_gettime(ClockId::Monotonic);
        let time = now.tv_sec as Time * 1_000_000 + now.tv_nsec as Time / 1000;
        // The newline goes first, so that a line cut short by a kill spoils no other.
        let line = format!("\n{}", serde_json::to_string(&(time, event)).unwrap());
        (&self.file).write_all(line.as_bytes()).unwrap();
    }

    pub fn bytes(&self) -> u64 {
        self.file.metadata().unwrap().len()
    }

    pub fn read(&self) -> History {
        let (mut history, mut open) = (History::default(), HashMap::new());
        let History { calls, outages } = &mut history;
        let text = fs::read(&self.path).unwrap();
        let lines = text.split(|&byte| byte == b'\n');
        for (time, event) in lines.filter_map(|line| serde_json::from_slice(line).ok()) {
            match event {
                Event::Call(actor, op) => {
                    open.insert(actor, calls.len());
                    calls.push(Call { actor, op, start: time, end: NEVER, outcomes: Vec::new() });
                }
                Event::Return(actor, outcomes) => {
                    let call = &mut calls[open.remove(&actor).unwrap()];
                    (call.end, call.outcomes) = (time, outcomes);
                }
                Event::Died(actor) => {
                    open.remove(&actor).into_iter().for_each(|at| calls[at].end = time)
                }
                Event::Strike(fault) => {
                    outages.push(Outage { fault, start: time, struck: NEVER, recovered: NEVER })
                }
                Event::Struck => outages.last_mut().unwrap().struck = time,
                Event::Recovered => outages.last_mut().unwrap().recovered = time,
            }
        }
        history
    }
}

impl History {
    /// The faults, and the calls that bear on `last`, up to its end.
    pub fn leading_to(&self, last: &Call) -> String {
        let bears = |call: &&Call| match last.op.names() {
            [] => call.actor == last.actor,
            names => {
                matches!(call.op, Op::Flush) || call.op.names().iter().any(|n| names.contains(n))
            }
        };
        let calls = self.calls.iter().filter(bears).map(|call| (call.start, call.to_string()));
        let outages = self.outages.iter().map(|Outage { fault, start, recovered, .. }| {
            (*start, format!("{start}..{recovered} ======== {fault:?}"))
        });
        let mut lines: Vec<_> = calls.chain(outages).filter(|line| line.0 <= last.end).collect();
        lines.sort();
        lines.into_iter().map(|(_, line)| line + "\n").collect()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { actor, op, start, end, outcomes } = self;
        write!(f, "{start}..{end} client {actor}: {op:?} -> {outcomes:?}")
    }
}
