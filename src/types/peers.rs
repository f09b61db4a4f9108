//! The state of a cluster, as one daemon sees it.

use serde::{Deserialize, Serialize};

/// A daemon's peers, and how well the replicated data stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// Every member, this daemon included. There are none if it has no peers.
    pub peers: Vec<Peer>,
    /// How many values and partitions are at a level with several copies.
    pub replicated: u64,
    /// How many of those have fewer copies within reach than their level asks for.
    pub under_replicated: u64,
}

/// One member of a cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// As `--listen` and `--peer` give it.
    pub address: String,
    /// Whether it answers.
    pub health: Health,
    /// Why it does not.
    pub error: Option<String>,
    /// For how long it has not answered.
    pub down_ms: Option<u64>,
    /// How long it took to answer.
    pub round_trip_us: Option<u64>,
    /// How many replicated names it does not have the latest version of.
    pub lag: u64,
    /// How many copies of replicated values and partitions it holds.
    pub copies: u64,
}

/// How a member stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    /// It answers, and has caught up.
    Up,
    /// It answers, but has yet to hear from enough of the others.
    CatchingUp,
    /// It does not answer.
    Down,
    /// The others carry on without it.
    Forgotten,
}
