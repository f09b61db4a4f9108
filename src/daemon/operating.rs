//! Answers an operator's inquiries, and reloads the settings.

use std::{collections::HashMap, iter, process};

use parking_lot::Mutex;
use sd_notify::NotifyState;

use super::{config::Config, doctor, server::Server};
use crate::{
    protocol::{Caller, Inquiry, Report, Survey},
    types::{Context, Error, Result, Tier, Tiers, units::show_size},
};

/// The keys that a reload applies.
const BUDGET_KEYS: [&str; 3] = ["memory", "off_heap", "disk"];

/// How many connections each process has.
#[derive(Default)]
pub struct Callers(Mutex<HashMap<Caller, u32>>);

impl Callers {
    pub fn add(&self, caller: Caller) {
        *self.0.lock().entry(caller).or_default() += 1;
    }

    pub fn remove(&self, caller: Caller) {
        let mut all = self.0.lock();
        if let Some(others @ 1..) = all.remove(&caller).map(|count| count - 1) {
            all.insert(caller, others);
        }
    }
}

impl Server {
    pub fn report(&self, inquiry: Inquiry, asker: Caller) -> Result<Report> {
        let store = &self.store;
        Ok(match inquiry {
            Inquiry::Usage { options, mappers } => {
                let stats = store.stats();
                let (largest, rest) = store.largest(&options, &mappers);
                let (pins, daemon_pid) = (store.pins(&mappers), process::id());
                let connected = self.callers.0.lock().clone().into_iter().collect();
                let survey = Survey { stats, largest, rest, pins, connected, asker, daemon_pid };
                Report::Usage(Box::new(survey))
            }
            Inquiry::Scrub { before } => store.scrub(before),
            Inquiry::Doctor => Report::Doctor(doctor::examine(&self.config, &store.stats())),
            Inquiry::Reload => Report::Reload(self.reload()?),
        })
    }

    /// Logs what it returns. A file that is wrong changes nothing.
    pub fn reload(&self) -> Result<Vec<String>> {
        let mut budgets = self.budgets.lock();
        let new = (self.read_config().context(|| "nothing was reloaded"))
            .inspect_err(|error| tracing::error!("{error}"))?;
        let (old, capacity) = (*budgets, new.store.capacity);
        let over = self.store.set_budgets(capacity);
        *budgets = capacity;
        self.manager.tell(&[NotifyState::Status(&describe(capacity))]);

        let changed = Tier::ALL.into_iter().filter(|&tier| old[tier] != capacity[tier]);
        let mut notes = Vec::from_iter(changed.map(|tier| {
            let (old, new) = (show_size(old[tier]), show_size(capacity[tier]));
            format!("the {tier} budget went from {old} to {new}")
        }));
        if notes.is_empty() {
            notes.push("the budgets are as they were".into());
        }
        notes.iter().for_each(|note| tracing::info!("reloaded: {note}"));
        let crowded = over.iter().filter(|(_, over)| **over > 0).map(|(tier, &over)| {
            format!(
                "{tier} is {} over its budget, with what is pinned or has nowhere else to go. \
                 Nothing is lost, and puts there fail until there is room",
                show_size(over)
            )
        });
        let waiting = iter::zip(self.config.keys(), new.keys())
            .filter(|(old, new)| old != new && !BUDGET_KEYS.contains(&new.0))
            .map(|(_, (key, _))| format!("{key} changes only with a restart"));
        notes.extend(crowded.chain(waiting).inspect(|note| tracing::warn!("{note}")));
        Ok(notes)
    }

    fn read_config(&self) -> Result<Config> {
        if self.config.flags.config.is_none() {
            return Err(Error::invalid("the daemon has no config file. Start it with --config."));
        }
        let mut new = Config::resolve(self.config.flags.clone())?;
        // This default follows the free space, and so would differ each time.
        if new.given.disk.is_none() && self.config.given.disk.is_none() {
            new.store.capacity.disk = self.config.store.capacity.disk;
        }
        Ok(new)
    }
}

pub fn describe(budgets: Tiers<u64>) -> String {
    let [memory, off_heap, disk] = Tier::ALL.map(|tier| show_size(budgets[tier]));
    format!("{memory} of memory, {off_heap} off-heap and {disk} of disk")
}
