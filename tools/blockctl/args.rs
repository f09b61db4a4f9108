//! The commands and their arguments. The doc comments are the `--help` text.

use std::{path::PathBuf, time::Duration};

use blockd::{
    Level, PutOptions, Tier,
    types::{UsageOptions, limits::MAX_SHARES, units::parse_duration},
};
use clap::{Parser, Subcommand};
use clap_complete::Shell;

use crate::selection::{Selection, parse_tier};

/// The end of a command's help, from lines that follow `blockctl`.
fn examples(lines: &[&str]) -> String {
    let heading = if lines.len() == 1 { "Example:" } else { "Examples:" };
    lines.iter().fold(heading.into(), |text, line| format!("{text}\n  blockctl {line}"))
}

/// Puts values and tables into a blockd store, gets them out, and looks after the daemon.
#[derive(Parser)]
#[command(name = "blockctl", version)]
#[command(after_help = examples(&["import trips trips.parquet", "head trips", "--system top"]))]
pub struct Args {
    /// The daemon's socket [default: $BLOCKD_SOCKET, or your own daemon, started if need be]
    #[arg(long, global = true, value_name = "PATH", display_order = 100)]
    pub socket: Option<PathBuf>,

    /// Use the system service, at /run/blockd/blockd.sock
    #[arg(long, global = true, conflicts_with = "socket", display_order = 100)]
    pub system: bool,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Store a file's bytes as they are
    #[command(after_help = examples(&["put model model.bin --ttl 7d"]))]
    Put {
        name: String,
        /// The file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        keep: Keep,
    },
    /// Write out a value's bytes; for a table, an Arrow IPC stream
    #[command(after_help = examples(&["get model -o model.bin"]))]
    Get {
        name: String,
        /// Write to this file, and not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Store Parquet or Arrow IPC files as one table
    #[command(after_help = examples(&["import trips raw/*.parquet --level MEMORY_AND_DISK"]))]
    Import {
        name: String,
        /// Files with the same columns, or - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        keep: Keep,
    },
    /// Write a table to a Parquet or Arrow IPC file
    #[command(after_help = examples(&["export trips trips.parquet"]))]
    Export {
        name: String,
        /// A path that ends in .parquet or .arrow
        file: PathBuf,
    },
    /// Show the first rows of a table, or the start of any other value
    #[command(after_help = examples(&["head trips -n 20"]))]
    Head {
        name: String,
        /// How many rows or lines to show
        #[arg(short = 'n', long, default_value_t = 10)]
        rows: usize,
        /// Print JSON, with nothing shortened
        #[arg(long)]
        json: bool,
    },
    /// List what is stored
    #[command(after_help = examples(&["ls raw/", "ls --tier memory --sort size -n 10"]))]
    Ls {
        /// List only the names that start with this
        prefix: Option<String>,
        #[command(flatten)]
        selection: Selection,
        /// List only the cached functions
        #[arg(long, conflicts_with = "Selection")]
        cached: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete values
    #[command(after_help = examples(&["rm trips model"]))]
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Move a value to another storage level
    #[command(after_help = examples(&["persist trips disk-only"]))]
    Persist {
        name: String,
        /// Such as MEMORY_AND_DISK or disk-only
        level: Level,
    },
    /// Show what a dataset is computed from, and how much of each step is stored
    #[command(after_help = examples(&["lineage ranks --format mermaid"]))]
    Lineage {
        name: String,
        #[arg(long, value_enum, default_value = "tree")]
        format: crate::lineage::Format,
        /// Print JSON
        #[arg(long, conflicts_with = "format")]
        json: bool,
    },
    /// Show the tiers, what is largest in them, and which processes pin it
    #[command(after_help = examples(&["stats", "stats raw/ --tier memory -n 20"]))]
    Stats {
        #[command(flatten)]
        ranking: Ranking,
        /// How many of the largest to show
        #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
        #[arg(value_parser = clap::value_parser!(u16).range(..=MAX_SHARES as i64))]
        limit: u16,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show each daemon's health and lag, and how many blocks have too few copies
    #[command(after_help = examples(&["peers --forget node3:7600"]))]
    Peers {
        /// Carry on without this daemon, which must be down
        #[arg(long, value_name = "ADDRESS")]
        forget: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Watch the tiers, the hit rate, what is largest, and which processes pin it
    #[command(after_help = examples(&["top", "--system top --tier memory"]))]
    Top {
        #[command(flatten)]
        ranking: Ranking,
        /// The time between updates
        #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_duration)]
        interval: Duration,
    },
    /// Print the figures in Prometheus's text format
    #[command(after_help = examples(&["metrics > blockd.prom"]))]
    Metrics,
    /// Say what on this machine slows or endangers the store, and exit with 1 on a danger
    #[command(after_help = examples(&["--system doctor"]))]
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make a cluster's authority, and a --tls-dir for each daemon; needs no daemon
    #[command(after_help = examples(&["keygen tls node1 node2"]))]
    Keygen {
        /// Where to put them. An authority that is there already is used again
        #[arg(default_value = "blockd-tls")]
        dir: PathBuf,
        /// A name for each daemon's directory [default: one certificate for all, in DIR itself]
        #[arg(value_name = "NODE")]
        nodes: Vec<String>,
    },
    /// Have the daemon read its config file again, and fit the budgets in it
    #[command(after_help = examples(&["--system reload"]))]
    Reload,
    /// Make every value but those at MEMORY_ONLY* survive a crash or a loss of power
    #[command(after_help = examples(&["flush"]))]
    Flush,
    /// Flush, and stop the daemon
    #[command(after_help = examples(&["stop"]))]
    Stop,
    /// Write a value as a checkpoint, and print its path
    #[command(after_help = examples(&["checkpoint trips ./trips.ckpt"]))]
    Checkpoint {
        name: String,
        /// A new or empty directory [default: a new one under the daemon's --checkpoint-dir]
        path: Option<PathBuf>,
    },
    /// Store what a checkpoint holds
    #[command(after_help = examples(&["restore ./trips.ckpt trips"]))]
    Restore {
        /// The checkpoint's directory
        path: PathBuf,
        name: String,
        #[command(flatten)]
        keep: Keep,
    },
    /// Describe a checkpoint; needs no daemon
    #[command(after_help = examples(&["inspect ./trips.ckpt"]))]
    Inspect {
        /// The checkpoint's directory
        path: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check every byte of a checkpoint or of the running store, and exit with 1 on damage
    #[command(after_help = examples(&["verify ./trips.ckpt", "verify"]))]
    Verify {
        /// The checkpoint's directory, which needs no daemon [default: the running store]
        path: Option<PathBuf>,
        /// Print JSON, for the running store
        #[arg(long, conflicts_with = "path")]
        json: bool,
    },
    /// Print a completion script for a shell
    #[command(after_help = examples(&["completions fish > ~/.config/fish/completions/blockctl.fish"]))]
    Completions { shell: Shell },
    /// Write the manual pages into a directory
    #[command(hide = true)]
    Man { dir: PathBuf },
}

#[derive(clap::Args)]
pub struct Keep {
    /// The storage level, such as MEMORY_AND_DISK or disk-only
    #[arg(long, default_value_t)]
    level: Level,

    /// How long it lives, such as 90s or 2h [default: the daemon's --ttl, or until it is deleted]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
}

impl From<Keep> for PutOptions {
    fn from(Keep { level, ttl }: Keep) -> Self {
        Self { level, ttl }
    }
}

#[derive(clap::Args)]
pub struct Ranking {
    /// Rank only the names that start with this
    prefix: Option<String>,

    /// Rank by the bytes in this tier: memory, off-heap or disk [default: whichever has most]
    #[arg(long, value_parser = parse_tier)]
    tier: Option<Tier>,
}

impl From<Ranking> for UsageOptions {
    fn from(Ranking { prefix, tier }: Ranking) -> Self {
        Self { tier, prefix: prefix.unwrap_or_default(), ..Self::default() }
    }
}
