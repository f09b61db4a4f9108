//! Flags, the TOML file with the same keys, and the defaults behind both.

mod file;
mod flags;
mod values;

use std::{
    fmt,
    fs::File,
    io::Read,
    path::{self, Path, PathBuf},
};

pub use file::parse_config;
pub use flags::{Flags, Options};
use toml::Value;
use tracing::Level;

use super::defaults;
use crate::{
    store::Settings,
    types::{
        Context, Error, Result, Tiers,
        paths::{self, SOCKET_FILE},
        units::{parse_size, show_size},
    },
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Every path is absolute.
pub struct Config {
    pub store: Settings,
    pub socket: PathBuf,
    /// The group whose members are admitted.
    pub group: Option<u32>,
    pub metrics: Option<String>,
    pub log_level: Level,
    pub peers: Option<PeerSettings>,
    /// The flags over the file, with no defaults.
    pub given: Options,
    pub flags: Flags,
}

/// The addresses are `host:port`, and have not been looked up.
#[derive(Clone, Debug, PartialEq)]
pub struct PeerSettings {
    pub listen: String,
    pub peers: Vec<String>,
    pub tls_dir: PathBuf,
}

impl Config {
    pub fn resolve(flags: Flags) -> Result<Self> {
        let file = flags.config.as_deref().map(read_file).transpose()?.unwrap_or_default();
        let given = anchor(flags.options.clone(), Path::new(""))?.or(file);
        let options = given.clone();
        let dir = options.dir.map_or_else(paths::default_dir, Ok)?;
        let socket = options.socket.or_else(paths::socket_from_env);
        let memory = options.memory.unwrap_or_else(defaults::memory_bytes);
        let checkpoint_dir = options.checkpoint_dir.unwrap_or_else(|| dir.join("checkpoints"));
        let capacity = Tiers {
            memory,
            off_heap: options.off_heap.unwrap_or(memory.saturating_mul(3)),
            disk: options.disk.unwrap_or_else(|| defaults::disk_bytes(&dir, &checkpoint_dir)),
        };
        Ok(Self {
            socket: path::absolute(socket.unwrap_or_else(|| dir.join(SOCKET_FILE)))?,
            group: options.group.as_deref().map(values::group_id).transpose()?,
            metrics: options.metrics,
            log_level: options.log_level.unwrap_or(Level::INFO),
            peers: PeerSettings::of(options.listen, options.peer, options.tls_dir)?,
            store: Settings {
                off_heap_dir: options.off_heap_dir,
                checkpoint_dir,
                dir,
                capacity,
                default_ttl: options.ttl,
                salvage: flags.salvage,
            },
            given,
            flags,
        })
    }

    /// Each key with the value in force, if it has one.
    pub fn keys(&self) -> [(&'static str, Option<Value>); 14] {
        let text = |text: &str| Some(Value::from(text));
        let path = |path: &Path| text(&path.to_string_lossy());
        let size = |bytes: u64| {
            let short = Some(show_size(bytes)).filter(|short| parse_size(short) == Ok(bytes));
            text(&short.unwrap_or_else(|| format!("{bytes} B")))
        };
        let (store, peers) = (&self.store, self.peers.as_ref());
        let ttl = store.default_ttl.map(|ttl| humantime::format_duration(ttl).to_string());
        [
            ("dir", path(&store.dir)),
            ("socket", path(&self.socket)),
            ("group", self.given.group.as_deref().and_then(text)),
            ("memory", size(store.capacity.memory)),
            ("off_heap", size(store.capacity.off_heap)),
            ("off_heap_dir", store.off_heap_dir.as_deref().and_then(path)),
            ("disk", size(store.capacity.disk)),
            ("checkpoint_dir", path(&store.checkpoint_dir)),
            ("ttl", ttl.as_deref().and_then(text)),
            ("metrics", self.metrics.as_deref().and_then(text)),
            ("log_level", text(&self.log_level.as_str().to_lowercase())),
            ("listen", peers.and_then(|peers| text(&peers.listen))),
            ("peer", peers.map(|peers| peers.peers.clone().into())),
            ("tls_dir", peers.and_then(|peers| path(&peers.tls_dir))),
        ]
    }
}

/// A config file that gives the same settings.
impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.keys().into_iter().try_for_each(|(key, value)| match value {
            Some(value) => {
                writeln!(f, "{key} = {}", crate::types::text::escape_in_strings(&value.to_string()))
            }
            None => writeln!(f, "# {key} is not set"),
        })
    }
}

impl PeerSettings {
    fn of(
        listen: Option<String>,
        peers: Option<Vec<String>>,
        tls_dir: Option<PathBuf>,
    ) -> Result<Option<Self>> {
        let missing = match (listen, peers, tls_dir) {
            (None, None, None) => return Ok(None),
            (Some(listen), Some(peers), Some(tls_dir)) => {
                return Ok(Some(Self { listen, peers, tls_dir }));
            }
            (None, ..) => "--listen",
            (_, None, _) => "--peer",
            (.., None) => "--tls-dir",
        };
        Err(Error::invalid(format!(
            "{missing} is missing. Replicas need --listen, --peer and --tls-dir, as flags or as \
             keys: give all three or none."
        )))
    }
}

/// Makes the paths absolute.
fn anchor(mut options: Options, base: &Path) -> Result<Options> {
    for path in options.paths_mut() {
        *path = path::absolute(base.join(paths::expand_home(path.clone())))?;
    }
    Ok(options)
}

/// A relative path in the file starts at the file.
fn read_file(path: &Path) -> Result<Options> {
    let read = || {
        let mut bytes = Vec::new();
        if File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64
            > MAX_FILE_BYTES
        {
            return Err(Error::invalid("it is too large to be a config file. Check the path."));
        }
        let group_exists = |options: &Options| {
            options.group.as_deref().map(values::group_id).transpose().map(drop)
        };
        anchor(file::parse_checked(&bytes, group_exists)?, path.parent().unwrap_or(path))
    };
    read().context(|| format!("cannot use {}", path.display()))
}
