//! The commands and their arguments. The doc comments are the `--help` text.

use std::{path::PathBuf, time::Duration};

use blockd::{Level, PutOptions, types::units::parse_duration};
use clap::{Parser, Subcommand};
use clap_complete::Shell;

/// Puts values and tables into a blockd store, gets them out, and looks after the daemon.
#[derive(Parser)]
#[command(name = "blockctl", version)]
pub struct Args {
    /// The daemon's socket [default: $BLOCKD_SOCKET, or your own daemon, started if need be]
    #[arg(long, global = true, value_name = "PATH")]
    pub socket: Option<PathBuf>,

    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Store a file's bytes as they are
    Put {
        name: String,
        /// The file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        keep: Keep,
    },
    /// Write out a value's bytes; for a table, an Arrow IPC stream
    Get {
        name: String,
        /// Write to this file, and not to standard output
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Store Parquet or Arrow IPC files as one table
    Import {
        name: String,
        /// Files with the same columns, or - for standard input
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        keep: Keep,
    },
    /// Write a table to a Parquet or Arrow IPC file
    Export {
        name: String,
        /// A path that ends in .parquet or .arrow
        file: PathBuf,
    },
    /// Show the first rows of a table, or the start of any other value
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
    Ls {
        /// List only the names that start with this
        prefix: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete values
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Move a value to another storage level
    Persist {
        name: String,
        /// Such as MEMORY_AND_DISK or disk-only
        level: Level,
    },
    /// Show what a dataset is computed from, and how much of each step is stored
    Lineage {
        name: String,
        #[arg(long, value_enum, default_value = "tree")]
        format: crate::lineage::Format,
        /// Print JSON
        #[arg(long, conflicts_with = "format")]
        json: bool,
    },
    /// Show where the bytes of each tier are
    Stats {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show each daemon's health and lag, and how many blocks have too few copies
    #[command(after_help = "Example:\n  blockctl peers --forget node3:7600")]
    Peers {
        /// Carry on without this daemon, which must be down
        #[arg(long, value_name = "ADDRESS")]
        forget: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make a cluster's authority, and a --tls-dir for each daemon; needs no daemon
    #[command(after_help = "Example:\n  blockctl keygen tls node1 node2")]
    Keygen {
        /// Where to put them. An authority that is there already is used again
        #[arg(default_value = "blockd-tls")]
        dir: PathBuf,
        /// A name for each daemon's directory [default: one certificate for all, in DIR itself]
        #[arg(value_name = "NODE")]
        nodes: Vec<String>,
    },
    /// Make every value but those at MEMORY_ONLY* survive a crash or a loss of power
    Flush,
    /// Flush, and stop the daemon
    Stop,
    /// Write a value as a checkpoint, and print its path
    Checkpoint {
        name: String,
        /// A new or empty directory [default: a new one under the daemon's --checkpoint-dir]
        path: Option<PathBuf>,
    },
    /// Store what a checkpoint holds
    Restore {
        /// The checkpoint's directory
        path: PathBuf,
        name: String,
        #[command(flatten)]
        keep: Keep,
    },
    /// Describe a checkpoint; needs no daemon
    Inspect {
        /// The checkpoint's directory
        path: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check every byte of a checkpoint, and exit with 1 on damage; needs no daemon
    Verify {
        /// The checkpoint's directory
        path: PathBuf,
    },
    /// Print a completion script for a shell
    Completions { shell: Shell },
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
