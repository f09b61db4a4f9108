//! The command line. The doc comments are the `--help` text.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser};
use tracing::Level;

use super::values;

const EXAMPLES: &str = "\
Examples:
  blockd --memory 8g --disk 200g
  blockd --config /etc/blockd/blockd.toml --check-config";

/// Keeps values in shared memory, in mapped files and on disk for every process of a user or group.
///
/// Sizes are written like 4g, 512MiB or 1.5GB, and durations like 90s or 2h.
#[derive(Clone, Parser)]
#[command(name = "blockd", version, after_help = EXAMPLES)]
pub struct Flags {
    /// A TOML file with these flags as keys. Flags override it, and SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Print the settings that would be used, or what is wrong with them, and exit
    #[arg(long)]
    pub check_config: bool,

    #[command(flatten)]
    pub options: Options,

    /// Open a damaged catalog with what can be read. Recent puts and deletes may be undone
    #[arg(long)]
    pub salvage: bool,

    /// Once started, log to DIR/blockd.log
    #[arg(long, hide = true)]
    pub background: bool,

    /// Stop when this process ends
    #[arg(long, hide = true)]
    pub owner_pid: Option<i32>,

    /// Print the manual page, or a shell's completion script
    #[arg(long, hide = true, value_name = "man|SHELL")]
    pub generate: Option<String>,
}

/// What both a flag and a key of the config file can set.
#[derive(Args, Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Where the data is kept [default: $XDG_STATE_HOME/blockd]
    #[arg(long, value_parser = values::local_path())]
    pub dir: Option<PathBuf>,

    /// Where clients connect [default: $BLOCKD_SOCKET, or DIR/blockd.sock]
    #[arg(long, value_name = "PATH", value_parser = values::local_path())]
    pub socket: Option<PathBuf>,

    /// Also admit root and the members of this Unix group [default: only the daemon's own user]
    #[arg(long)]
    pub group: Option<String>,

    /// The shared memory budget [default: a quarter of what the machine or its cgroup allows]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub memory: Option<u64>,

    /// The budget for mapped files [default: three times the memory]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub off_heap: Option<u64>,

    /// Where the mapped files go [default: DIR]
    #[arg(long, value_name = "DIR", value_parser = values::local_path())]
    pub off_heap_dir: Option<PathBuf>,

    /// The disk budget [default: what is stored, plus half the free space]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub disk: Option<u64>,

    /// Where checkpoints go when no path is given [default: DIR/checkpoints]
    #[arg(long, value_name = "DIR", value_parser = values::local_path())]
    pub checkpoint_dir: Option<PathBuf>,

    /// How long a value lives when its put does not say [default: until it is deleted]
    #[arg(long, value_name = "DURATION", value_parser = values::ttl)]
    pub ttl: Option<Duration>,

    /// Serve Prometheus metrics over HTTP at this host:port [default: nowhere]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pub metrics: Option<String>,

    /// The least that is logged: error, warn, info, debug or trace [default: info]
    #[arg(long, value_name = "LEVEL", value_parser = values::log_level)]
    pub log_level: Option<Level>,

    /// The host:port where peers reach this daemon. Needs --peer and --tls-dir [default: none]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    pub listen: Option<String>,

    /// The host:port of each daemon that holds replicas
    #[arg(long, value_name = "ADDR", num_args = 1.., value_parser = values::address)]
    pub peer: Option<Vec<String>>,

    /// Where the keys and certificates for peers are
    #[arg(long, value_name = "DIR", value_parser = values::local_path())]
    pub tls_dir: Option<PathBuf>,
}

impl Options {
    /// Fills in what is not set.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            dir: self.dir.or(other.dir),
            socket: self.socket.or(other.socket),
            group: self.group.or(other.group),
            memory: self.memory.or(other.memory),
            off_heap: self.off_heap.or(other.off_heap),
            off_heap_dir: self.off_heap_dir.or(other.off_heap_dir),
            disk: self.disk.or(other.disk),
            checkpoint_dir: self.checkpoint_dir.or(other.checkpoint_dir),
            ttl: self.ttl.or(other.ttl),
            metrics: self.metrics.or(other.metrics),
            log_level: self.log_level.or(other.log_level),
            listen: self.listen.or(other.listen),
            peer: self.peer.or(other.peer),
            tls_dir: self.tls_dir.or(other.tls_dir),
        }
    }

    pub(super) fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { dir, socket, off_heap_dir, checkpoint_dir, tls_dir, .. } = self;
        [dir, socket, off_heap_dir, checkpoint_dir, tls_dir].into_iter().flatten()
    }
}
