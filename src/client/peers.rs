//! The daemon's peers.

use super::{Client, connection::unexpected};
use crate::{
    protocol::{Reply, Request},
    types::{Cluster, Result},
};

impl Client {
    /// How each member of the cluster stands, and how many blocks have too few copies.
    pub fn peers(&self) -> Result<Cluster> {
        match self.ask(&Request::Peers)? {
            Reply::Peers(cluster) => Ok(cluster),
            _ => Err(unexpected()),
        }
    }

    /// Tells the cluster to carry on without a member that is down. If that one ever returns, it
    /// drops its replicas and joins again.
    pub fn forget_peer(&self, address: &str) -> Result<()> {
        self.ask(&Request::ForgetPeer { address }).map(drop)
    }
}
