//! Who belongs to the cluster, and how far this daemon's own word counts.

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::{
    checkpoint::commit_file,
    protocol::peers::{self, Ask, Greeting, View},
    types::{Context, Error, Result},
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    members: Vec<String>,
    pub view: View,
    /// This directory has caught up with the present members at some time.
    pub is_trusted: bool,
    /// It has caught up since the daemon started.
    #[serde(skip)]
    pub is_in_step: bool,
}

impl Standing {
    pub fn load(file: &Path, members: Vec<String>) -> Result<Self> {
        let saved = match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            read => serde_json::from_slice::<Self>(&read.context(|| file.display())?).ok(),
        };
        let is_for_these =
            |saved: &Self| saved.members == members && saved.view.len() == members.len();
        let view = vec![0; members.len()];
        Ok(saved.filter(is_for_these).unwrap_or(Self {
            members,
            view,
            is_trusted: false,
            is_in_step: false,
        }))
    }
}

pub fn is_forgotten(count: u32) -> bool {
    count % 2 == 1
}

/// Those that are not forgotten.
pub fn active(view: &View) -> Vec<usize> {
    (0..view.len()).filter(|&member| !is_forgotten(view[member])).collect()
}

/// How many of so many members must take a write.
pub fn write_quorum(members: usize) -> usize {
    members / 2 + 1
}

/// How many must answer for one of them to have taken any write.
pub fn read_quorum(members: usize) -> usize {
    members + 1 - write_quorum(members)
}

impl Cluster {
    pub(super) fn view(&self) -> View {
        self.standing.lock().view.clone()
    }

    pub(super) fn greeting(&self) -> Greeting {
        let Standing { members, view, .. } = self.standing.lock().clone();
        Greeting { version: peers::VERSION, members, sender: self.me as u32, view }
    }

    /// Returns which member it is from.
    pub(super) fn check_greeting(&self, theirs: &Greeting) -> Result<usize> {
        let (ours, sender) = (self.greeting(), theirs.sender as usize);
        if theirs.version != ours.version {
            let (theirs, ours) = (theirs.version, ours.version);
            return Err(Error::invalid(format!(
                "it speaks version {theirs} of the peer protocol, not {ours}"
            )));
        }
        if theirs.members != ours.members || sender >= ours.members.len() || sender == self.me {
            return Err(Error::invalid(format!(
                "it takes the members to be {:?}, not {:?}. Spell each address alike everywhere.",
                theirs.members, ours.members
            )));
        }
        self.merge(sender, &theirs.view).map(|_| sender)
    }

    /// Takes in a member's view. Returns whether that had everything that this daemon's has.
    pub(super) fn merge(&self, sender: usize, theirs: &View) -> Result<bool> {
        let mut standing = self.standing.lock();
        if standing.view == *theirs {
            return Ok(true);
        }
        let ours = &standing.view;
        if theirs.len() != ours.len() || theirs.iter().any(|&count| count > u32::MAX - 2) {
            return Err(peers::malformed("its view is not of these members").into());
        }
        let mut view: View = ours.iter().zip(theirs).map(|(a, b)| *a.max(b)).collect();
        if is_forgotten(view[self.me])
            && is_forgotten(ours[sender])
            && ours[sender] > theirs[sender]
        {
            return Err(Error::invalid(
                "each has forgotten the other, so both may have taken writes. Wipe the directory of \
                 the one to give up.",
            ));
        }
        if is_forgotten(view[self.me]) {
            tracing::warn!(
                "the peers had forgotten this daemon: it drops its replicas, and joins again"
            );
            self.store.drop_shared_names()?;
            view[self.me] += 1;
        }
        let is_current = view == *theirs;
        if view != *ours {
            self.change_view(&mut standing, view)?;
        }
        Ok(is_current)
    }

    /// Quorums change with the members, so nobody's word counts until it has caught up again.
    fn change_view(&self, standing: &mut Standing, view: View) -> Result<()> {
        self.save(
            standing,
            Standing { view, is_trusted: false, is_in_step: false, ..standing.clone() },
        )?;
        for (link, &count) in self.links.iter().zip(&standing.view) {
            link.reconnect();
            if is_forgotten(count) {
                link.end_visits();
            }
        }
        self.chores.want_repair();
        Ok(())
    }

    fn save(&self, standing: &mut Standing, new: Standing) -> Result<()> {
        let text = serde_json::to_vec(&new).map_err(io::Error::other)?;
        commit_file(&self.standing_file, &text).context(|| self.standing_file.display())?;
        *standing = new;
        Ok(())
    }

    /// Records that it has the heads of `others` members, as of this view.
    pub(super) fn caught_up(&self, view: &View, others: usize) -> Result<()> {
        let members = active(view).len();
        let is_whole = others >= read_quorum(members).min(members - 1);
        if is_whole && !self.standing.lock().is_trusted {
            self.store.sync()?;
        }
        let mut standing = self.standing.lock();
        if standing.view != *view {
            return Ok(());
        }
        if is_whole && !standing.is_trusted {
            let trusted = Standing { is_trusted: true, ..standing.clone() };
            self.save(&mut standing, trusted)?;
        }
        standing.is_in_step |=
            is_whole || (standing.is_trusted && others >= (read_quorum(members) - 1).max(1));
        Ok(())
    }

    /// Carries on without a member. If it ever returns, it drops its replicas first.
    pub fn forget(&self, address: &str) -> Result<()> {
        let member =
            self.links.iter().position(|link| link.address == address).ok_or_else(|| {
                let all = self.addresses(0..self.links.len()).join(", ");
                Error::invalid(format!("{address:?} is not a member. The members are {all}."))
            })?;
        if member == self.me || self.ask(member, &Ask::Heads(Vec::new())).is_ok() {
            return Err(Error::invalid(format!(
                "{address} is running. Stop it before it is forgotten."
            )));
        }
        let mut standing = self.standing.lock();
        let mut view = standing.view.clone();
        view[member] |= 1;
        if view != standing.view {
            self.change_view(&mut standing, view)?;
        }
        Ok(())
    }
}
