//! What the driver asks, and the partitions that tasks read and write. Both arrive as JSON.

use std::{collections::BTreeMap, path::PathBuf, sync::Mutex};

use arrow_array::{RecordBatch, RecordBatchReader};
use blockd::{
    Client, Dataset, Error, ErrorKind, Result, Source, Table,
    checkpoint::{self, Checkpoint, Options, PartitionWriter},
    types::paths,
};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{handles, types};

/// A table that is read with no copy is split among tasks in pieces of about this size.
const SPLIT_BYTES: u64 = 64 << 20;

static CLIENTS: Mutex<BTreeMap<PathBuf, Client>> = Mutex::new(BTreeMap::new());

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

#[derive(Deserialize)]
pub struct Daemon {
    socket: Option<PathBuf>,
    /// What to start if the user's own daemon is not running.
    program: Option<PathBuf>,
    /// Who is asking, for an error.
    node: String,
}

impl Daemon {
    fn client(&self) -> Result<Client> {
        let socket = self.socket.clone().map_or_else(paths::default_socket, Ok)?;
        if let Some(client) = handles::lock(&CLIENTS).get(&socket) {
            return Ok(client.clone());
        }
        let client = match self.program.as_ref().filter(|_| self.socket.is_none()) {
            Some(program) => Client::connect_or_start(program),
            None => Client::connect_to(&socket),
        };
        let client = client.map_err(|cause| {
            let message = format!(
                "no blockd daemon answers for {}. Run `blockd` on each node, and set \
                 spark.blockd.socket if its socket is elsewhere: {cause}",
                self.node
            );
            Error::new(ErrorKind::Unavailable, message)
        })?;
        Ok(handles::lock(&CLIENTS).entry(socket).or_insert(client).clone())
    }

    fn dataset(&self, id: Uuid) -> Result<Dataset> {
        self.client()?.dataset_with_id(id).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::new(
                ErrorKind::NotFound,
                format!(
                    "the daemon of {} does not know this DataFrame. It has been replaced, or that \
                     daemon is not a --peer of the driver's.",
                    self.node
                ),
            ),
            _ => error,
        })
    }
}

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
pub enum Call {
    /// Checks a level and that the daemon answers.
    Probe {
        daemon: Daemon,
        level: String,
    },
    /// Gives a name's version and level, if it has them.
    Find {
        daemon: Daemon,
        name: String,
    },
    Create {
        daemon: Daemon,
        label: String,
        partitions: usize,
        level: String,
    },
    Pin {
        handle: i64,
    },
    Locate {
        handle: i64,
    },
    Publish {
        handle: i64,
        name: String,
        /// A version, or any other text if the name must be free.
        only_over: Option<String>,
    },
    Unpersist {
        handle: i64,
    },
    /// Gives a name's schema and partitions, and a handle that keeps them.
    Load {
        daemon: Daemon,
        name: String,
    },
    LoadCheckpoint {
        path: PathBuf,
    },
    BeginCheckpoint {
        path: PathBuf,
        partitions: usize,
    },
    CommitCheckpoint {
        handle: i64,
    },
}

fn dataset(handle: i64) -> Result<Dataset> {
    handles::with(handle, |dataset: &mut Dataset| Ok(dataset.clone()))
}

impl Call {
    pub fn make(self) -> Result<Value> {
        Ok(match self {
            Self::Probe { daemon, level } => {
                if level.parse::<blockd::Level>()? == blockd::Level::NONE {
                    return Err(Error::invalid("NONE stores nothing. Choose another level."));
                }
                json!(daemon.client().map(drop)?)
            }
            Self::Find { daemon, name } => match daemon.client()?.info(&name) {
                Err(error) if error.kind() == ErrorKind::NotFound => Value::Null,
                Err(error) => return Err(error),
                Ok(info) => {
                    json!({"version": info.version.to_string(), "level": info.level.to_string()})
                }
            },
            Self::Create { daemon, label, partitions, level } => {
                let dataset =
                    daemon.client()?.spread_dataset(&label, partitions, level.parse()?)?;
                json!({"id": dataset.id(), "handle": handles::keep(dataset)})
            }
            Self::Pin { handle } => json!(handles::keep(dataset(handle)?.pin()?)),
            Self::Locate { handle } => json!(dataset(handle)?.locate()?),
            Self::Publish { handle, name, only_over } => {
                let only_over = only_over.map(|version| version.parse().unwrap_or(0));
                json!(dataset(handle)?.publish(&name, only_over)?)
            }
            Self::Unpersist { handle } => json!(dataset(handle)?.unpersist().map(drop)?),
            Self::Load { daemon, name } => load(&daemon.client()?, &name)?,
            Self::LoadCheckpoint { path } => {
                let saved = Checkpoint::open(&path)?;
                let part = |number| json!({"kind": "checkpoint", "path": saved.path(), "id": saved.id(), "number": number});
                let parts: Vec<_> =
                    (0..saved.partitions()).map(|number| json!({"part": part(number)})).collect();
                loaded(&Table::from_checkpoint(saved.clone(), None)?, saved.size(), parts, 0)?
            }
            Self::BeginCheckpoint { path, partitions } => {
                let writer = PartitionWriter::create(&path, partitions, &Options::default())?;
                json!({"path": writer.path(), "id": writer.id(), "handle": handles::keep(Some(writer))})
            }
            Self::CommitCheckpoint { handle } => {
                let writer =
                    handles::with(
                        handle,
                        |writer: &mut Option<PartitionWriter>| Ok(writer.take()),
                    )?;
                json!(writer.map(PartitionWriter::commit_gathered).transpose().map(drop)?)
            }
        })
    }
}

fn load(client: &Client, name: &str) -> Result<Value> {
    let info = client.info(name)?;
    if info.partitions.is_some() {
        let dataset = client.dataset(name)?;
        let places = dataset.locate()?;
        let part = |(number, place): (usize, &Option<blockd::Location>)| {
            let part = json!({"kind": "dataset", "id": dataset.id(), "number": number});
            json!({"part": part, "daemons": place.as_ref().map(|place| &place.daemons)})
        };
        let parts = places.iter().enumerate().map(part).collect();
        return loaded(&dataset.table()?, info.size, parts, handles::keep(dataset));
    }
    let value = client.open(name)?;
    let meta = *value.meta();
    let splits = if meta.level.packs() { 1 } else { meta.size.div_ceil(SPLIT_BYTES).max(1) };
    let part = |number: u64| {
        let rows = [number, number + 1]
            .map(|n| (u128::from(meta.rows) * u128::from(n) / u128::from(splits)) as u64);
        let part = json!({"kind": "value", "name": name, "version": meta.version.to_string(), "rows": rows});
        json!({"part": part, "daemons": info.copies})
    };
    loaded(&value.into_table()?, meta.size, (0..splits).map(part).collect(), 0)
}

fn loaded(table: &Table, size: u64, parts: Vec<Value>, handle: i64) -> Result<Value> {
    let schema = types::write_schema(&types::for_spark(&table.schema())?)?;
    Ok(
        json!({"schema": schema, "rows": table.rows(), "size": size, "parts": parts, "handle": handle}),
    )
}

/// What one task reads or writes.
#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Part {
    Dataset { daemon: Daemon, id: Uuid, number: usize },
    Checkpoint { path: PathBuf, id: Uuid, number: usize },
    Value { daemon: Daemon, name: String, version: String, rows: [u64; 2] },
}

impl Part {
    pub fn write(self, batches: impl RecordBatchReader) -> Result<()> {
        match self {
            Self::Dataset { daemon, id, number } => {
                daemon.dataset(id)?.fill(number, || Source::stream(batches))
            }
            Self::Checkpoint { path, id, number } => {
                checkpoint::write_part(&path, id, number, batches)
            }
            Self::Value { .. } => Err(Error::invalid("tasks write only datasets and checkpoints")),
        }
    }

    /// There are no batches if the partition is not stored.
    pub fn read(self, columns: &[usize]) -> Result<Option<Batches>> {
        let (table, [mut skip, mut end]) = match self {
            Self::Dataset { daemon, id, number } => {
                let stored = match daemon.client()?.partition_at_hand(id, number) {
                    None => daemon.dataset(id)?.stored_partition(number)?,
                    at_hand => at_hand,
                };
                match stored {
                    Some(table) => (table, [0, u64::MAX]),
                    None => return Ok(None),
                }
            }
            Self::Checkpoint { path, id, number } => {
                let saved = Checkpoint::open(&path)?;
                if saved.id() != id {
                    return Err(Error::corrupt(format!(
                        "{} is now another checkpoint",
                        path.display()
                    )));
                }
                (Table::from_checkpoint(saved, Some(vec![number]))?, [0, u64::MAX])
            }
            Self::Value { daemon, name, version, rows } => {
                let value = daemon.client()?.open(&name)?;
                if value.meta().version.to_string() != version {
                    return Err(Error::new(
                        ErrorKind::Lost,
                        format!("{name:?} has been replaced. Load it again."),
                    ));
                }
                (value.into_table()?, rows)
            }
        };
        // An empty partition may have any columns.
        if table.rows() == 0 {
            return Ok(Some(Box::new(std::iter::empty())));
        }
        let mut cut = move |batch: RecordBatch| {
            let len = batch.num_rows() as u64;
            let (from, to) = (skip.min(len), end.min(len));
            (skip, end) = (skip - from, end - to);
            batch.slice(from as usize, (to - from) as usize)
        };
        Ok(Some(Box::new(table.project(columns)?.batches()?.map(move |batch| Ok(cut(batch?))))))
    }
}
