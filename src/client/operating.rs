//! Looking after a daemon: what holds its space, scrubbing, its health, and reloading.

use std::{cmp::Reverse, collections::BTreeMap, process};

use super::{Client, connection::unexpected, processes};
use crate::{
    checkpoint::Checkpoint,
    protocol::{Inquiry, Reply, Report, Request},
    types::{
        Damage, Error, ErrorKind, Finding, Pins, Process, Result, Scrub, Tier, UsageOptions,
        UsageReport, check_interrupt,
    },
};

impl Client {
    /// What takes the space, and which processes hold it. Its cost does not grow with the number
    /// of small values.
    pub fn usage(&self, options: &UsageOptions) -> Result<UsageReport> {
        let (readable, mappers) = processes::mappers();
        let pids: Vec<_> = mappers.iter().map(|mapper| mapper.pid).collect();
        let Report::Usage(survey) =
            self.inquire(Inquiry::Usage { options: options.clone(), mappers })?
        else {
            return Err(unexpected());
        };
        // In another PID namespace, the daemon's ids are not those of our /proc.
        let ids_agree = survey.asker.pid == Some(process::id());
        let daemon = ids_agree.then_some(survey.daemon_pid);
        let (mut by_pid, mut clients) = (BTreeMap::new(), Vec::new());
        for (pid, pins) in pids.into_iter().zip(survey.pins) {
            if pins != Pins::default() && Some(pid) != daemon {
                let process = processes::describe(pid);
                by_pid
                    .extend(process.map(|process| (pid, Process { pins: Some(pins), ..process })));
            }
        }
        for (caller, connections) in survey.connected {
            let unseen = Process { uid: caller.uid, connections, ..Process::default() };
            let Some(pid) = caller.pid.filter(|_| ids_agree) else {
                clients.extend((caller != survey.asker).then_some(unseen));
                continue;
            };
            let process = by_pid.entry(pid).or_insert_with(|| Process {
                pid: Some(pid),
                pins: readable.contains(&pid).then(Pins::default),
                connections: 0,
                ..processes::describe(pid).unwrap_or(unseen)
            });
            process.connections += connections;
        }
        let mut largest = survey.largest;
        for share in &mut largest {
            share.pinned_by.retain(|pid| by_pid.contains_key(pid));
        }
        clients.extend(by_pid.into_values());
        clients.sort_by_key(|client| Reverse(client.pins.map(|pins| pins.memory + pins.off_heap)));
        Ok(UsageReport { stats: survey.stats, largest, rest: survey.rest, clients })
    }

    /// Checks every copy off-heap and on disk, and every automatic checkpoint, against its
    /// checksum. A damaged copy is dropped, as a read would drop it. `progress` gets the bytes
    /// checked so far.
    pub fn scrub(&self, mut progress: impl FnMut(u64)) -> Result<Scrub> {
        let (mut all, mut position) = (Scrub::default(), None);
        while position != Some(0) {
            check_interrupt()?;
            let Report::Scrub { page, before, checkpoints } =
                self.inquire(Inquiry::Scrub { before: position })?
            else {
                return Err(unexpected());
            };
            position = Some(before);
            (all.copies, all.bytes) = (all.copies + page.copies, all.bytes + page.bytes);
            all.damage.extend(page.damage);
            for (of, info) in checkpoints {
                progress(all.bytes);
                (all.copies, all.bytes) = (all.copies + 1, all.bytes + info.bytes);
                let checked = Checkpoint::open(&info.path).and_then(|found| match found.id() {
                    id if id == info.id => found.verify(),
                    _ => Err(Error::corrupt("another checkpoint has taken its place")),
                });
                match checked {
                    Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                    // The daemon deletes one that nothing needs any more.
                    Err(error) if self.keeps_checkpoint(info.id)? => {
                        let problem = format!("its checkpoint cannot be read: {error}");
                        all.damage.push(Damage { of, tier: Tier::Disk, problem });
                    }
                    _ => {}
                }
            }
            progress(all.bytes);
        }
        Ok(all)
    }

    fn keeps_checkpoint(&self, id: uuid::Uuid) -> Result<bool> {
        match self.inquire(Inquiry::Scrub { before: Some(0) })? {
            Report::Scrub { checkpoints, .. } => Ok(checkpoints.iter().any(|kept| kept.1.id == id)),
            _ => Err(unexpected()),
        }
    }

    /// What about the daemon's machine and settings slows or endangers the store.
    pub fn doctor(&self) -> Result<Vec<Finding>> {
        match self.inquire(Inquiry::Doctor)? {
            Report::Doctor(findings) => Ok(findings),
            _ => Err(unexpected()),
        }
    }

    /// Has the daemon read its config file again and fit the budgets in it. Returns what changed,
    /// and what could not, as sentences.
    pub fn reload(&self) -> Result<Vec<String>> {
        match self.inquire(Inquiry::Reload)? {
            Report::Reload(notes) => Ok(notes),
            _ => Err(unexpected()),
        }
    }

    fn inquire(&self, inquiry: Inquiry) -> Result<Report> {
        match self.ask(&Request::Inquire(inquiry))? {
            Reply::Report(report) => Ok(*report),
            _ => Err(unexpected()),
        }
    }
}
