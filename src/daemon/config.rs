//! Flags, the TOML file with the same keys, and the defaults behind both.

use std::{
    fs,
    path::{self, Path, PathBuf},
    time::Duration,
};

use clap::Parser;
use serde::{Deserialize, Deserializer, de};

use super::defaults;
use crate::{
    store::Settings,
    types::{
        Context, Error, Result, Tiers,
        paths::{self, SOCKET_FILE},
        units::{parse_duration, parse_size},
    },
};

/// Keeps values in shared memory, in mapped files and on disk for every process of one user.
///
/// Sizes are written like 4g, 512MiB or 1.5GB, and durations like 90s or 2h.
#[derive(Default, Parser, Deserialize)]
#[command(name = "blockd", version)]
#[serde(default, deny_unknown_fields)]
pub struct Flags {
    /// A TOML file with these flags as keys. Flags override it
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,

    /// Where the data is kept [default: $XDG_STATE_HOME/blockd]
    #[arg(long)]
    dir: Option<PathBuf>,

    /// Where clients connect [default: $BLOCKD_SOCKET, or DIR/blockd.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,

    /// The shared memory budget [default: a quarter of what the machine or its cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[serde(deserialize_with = "size")]
    memory: Option<u64>,

    /// The budget for mapped files [default: three times the memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[serde(deserialize_with = "size", alias = "off-heap")]
    off_heap: Option<u64>,

    /// Where the mapped files go [default: DIR]
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "off-heap-dir")]
    off_heap_dir: Option<PathBuf>,

    /// The disk budget [default: what is stored, plus half the free space]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    #[serde(deserialize_with = "size")]
    disk: Option<u64>,

    /// Where checkpoints go when no path is given [default: DIR/checkpoints]
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "checkpoint-dir")]
    checkpoint_dir: Option<PathBuf>,

    /// How long a value lives when its put does not say [default: until it is deleted]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[serde(deserialize_with = "duration")]
    ttl: Option<Duration>,

    /// Open a damaged catalog with what can be read. Recent puts and deletes may be undone
    #[arg(long)]
    #[serde(skip)]
    salvage: bool,

    /// Once started, log to DIR/blockd.log
    #[arg(long, hide = true)]
    #[serde(skip)]
    background: bool,

    /// Stop when this process ends
    #[arg(long, hide = true)]
    #[serde(skip)]
    owner_pid: Option<i32>,
}

/// Every path is absolute.
pub struct Config {
    pub store: Settings,
    pub socket: PathBuf,
    pub background: bool,
    pub owner_pid: Option<i32>,
}

impl Config {
    pub fn resolve(flags: Flags) -> Result<Self> {
        let file = flags.config.as_deref().map(read_file).transpose()?.unwrap_or_default();
        // A relative path in the file starts at the file.
        let base = flags.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let path = |flag: Option<PathBuf>, key: Option<PathBuf>| {
            let key = key.map(|key| base.join(expand_home(key)));
            flag.map(expand_home).or(key).map(path::absolute).transpose()
        };
        let dir = path(flags.dir, file.dir)?.map_or_else(paths::default_dir, Ok)?;
        let socket = path(flags.socket, file.socket)?.or(path(paths::socket_from_env(), None)?);
        let memory = flags.memory.or(file.memory).unwrap_or_else(defaults::memory_bytes);
        let capacity = Tiers {
            memory,
            off_heap: flags.off_heap.or(file.off_heap).unwrap_or(memory.saturating_mul(3)),
            disk: flags.disk.or(file.disk).unwrap_or_else(|| defaults::disk_bytes(&dir)),
        };
        let default_ttl = flags.ttl.or(file.ttl);
        if default_ttl == Some(Duration::ZERO) {
            return Err(Error::invalid(
                "a TTL of zero would keep nothing. Leave it out to keep everything.",
            ));
        }
        Ok(Self {
            socket: socket.unwrap_or_else(|| dir.join(SOCKET_FILE)),
            background: flags.background,
            owner_pid: flags.owner_pid,
            store: Settings {
                off_heap_dir: path(flags.off_heap_dir, file.off_heap_dir)?,
                checkpoint_dir: path(flags.checkpoint_dir, file.checkpoint_dir)?
                    .unwrap_or_else(|| dir.join("checkpoints")),
                dir,
                capacity,
                default_ttl,
                salvage: flags.salvage,
            },
        })
    }
}

/// No shell expands the `~` in a config file or in `--dir=~/data`.
fn expand_home(path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    }
}

fn read_file(path: &Path) -> Result<Flags> {
    let parse =
        |text: String| toml::from_str(&text).map_err(|cause| Error::invalid(cause.to_string()));
    (fs::read_to_string(path).map_err(Error::from).and_then(parse))
        .context(|| format!("cannot read {}", path.display()))
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    typed(deserializer, parse_size)
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    typed(deserializer, parse_duration)
}

/// Reads a value as if it had been typed after a flag, with or without quotes.
fn typed<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    parse: fn(&str) -> Result<T>,
) -> Result<Option<T>, D::Error> {
    let value = toml::Value::deserialize(deserializer)?;
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    parse(&text).map(Some).map_err(de::Error::custom)
}
