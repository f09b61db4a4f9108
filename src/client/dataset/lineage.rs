//! A dataset's ancestry, and what it would take to get each step back.

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    fmt::{self, Write},
};

use serde::Serialize;
use uuid::Uuid;

use super::Dataset;
use crate::{
    protocol::DatasetRequest,
    types::{
        Blocks, DatasetInfo, Level, Result, Tiers,
        limits::MAX_BATCH_NAMES,
        text::escape,
        units::{show_nanoseconds, show_size},
    },
};

/// The tree is indented no further, so that its size stays in step with the graph's.
const MAX_INDENTS: usize = 24;

/// A dataset and its ancestors, back to their sources and checkpoints. It displays as a tree.
#[derive(Clone, Debug, Serialize)]
pub struct Lineage {
    /// How many datasets the longest chain has. A source or a checkpoint has depth 1.
    pub depth: usize,
    /// The dataset first, and each ancestor after all of its children.
    pub datasets: Vec<Step>,
}

/// One dataset of a [`Lineage`].
#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// What the daemon knows of it.
    #[serde(flatten)]
    pub info: DatasetInfo,
    /// What one thread would take to make all of its partitions again, from what is stored above
    /// it. Functions that have not run count for nothing.
    pub recompute_ns: u64,
    /// Where its parents are in [`Lineage::datasets`].
    #[serde(skip)]
    pub(super) parents: Vec<usize>,
}

impl Dataset {
    /// Its lineage, as the daemon has it now.
    pub fn lineage(&self) -> Result<Lineage> {
        self.0.describe()?;
        let (mut infos, mut unknown) = (HashMap::new(), vec![self.0.id]);
        while !unknown.is_empty() {
            let asked = unknown.split_off(unknown.len().saturating_sub(MAX_BATCH_NAMES));
            let (page, _) =
                self.0.client.ask_of_datasets(DatasetRequest::Describe(asked.clone()))?;
            // If none of them is left, a checkpoint has cut them off meanwhile.
            unknown.extend(asked.into_iter().filter(|_| !page.is_empty()));
            for info in page {
                if let Entry::Vacant(place) = infos.entry(info.id) {
                    unknown.extend(&place.insert(info).parents);
                }
            }
            unknown.retain(|id| !infos.contains_key(id));
        }
        Ok(Lineage::new(self.0.id, infos))
    }
}

impl Lineage {
    fn new(root: Uuid, mut infos: HashMap<Uuid, DatasetInfo>) -> Self {
        let (mut order, mut stack, mut seen) = (Vec::new(), vec![(root, false)], HashSet::new());
        while let Some((id, has_parents_behind)) = stack.pop() {
            if has_parents_behind {
                order.push(id);
            } else if let Some(info) = infos.get(&id).filter(|_| seen.insert(id)) {
                stack.push((id, true));
                stack.extend(info.parents.iter().map(|&parent| (parent, false)));
            }
        }
        order.reverse();
        let places: HashMap<_, _> = order.iter().copied().zip(0..).collect();
        let step = |info: DatasetInfo| {
            let parents = info.parents.iter().filter_map(|parent| places.get(parent).copied());
            Step { parents: parents.collect(), info, recompute_ns: 0 }
        };
        let mut datasets: Vec<_> =
            order.iter().filter_map(|id| infos.remove(id)).map(step).collect();

        let (mut depths, mut all_ns) = (vec![0; datasets.len()], 0.0);
        for at in (0..datasets.len()).rev() {
            let Step { info, parents, .. } = &datasets[at];
            depths[at] = 1 + parents.iter().map(|&parent| depths[parent]).max().unwrap_or(0);
            let inputs = parents.iter().map(|&parent| &datasets[parent]);
            let inputs_ns: f64 =
                inputs.map(|p| p.recompute_ns as f64 * missing(&p.info.partitions)).sum();
            let own_ns = info.compute_ns as f64 * f64::from(info.partitions.count);
            all_ns += own_ns;
            // An ancestor that is reached by two paths is computed once.
            let total_ns = own_ns + inputs_ns * info.shuffle.as_ref().map_or(1.0, missing);
            datasets[at].recompute_ns = total_ns.min(all_ns) as u64;
        }
        Self { depth: depths.first().copied().unwrap_or(0), datasets }
    }

    /// As a Graphviz graph.
    pub fn to_dot(&self) -> String {
        let mut out = String::from("digraph lineage {\n  node [shape=box];\n");
        for (at, step) in self.datasets.iter().enumerate() {
            let quote = |line: String| {
                line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
            };
            let label = step.lines().into_iter().map(quote).collect::<Vec<_>>().join("\\n");
            let style = if step.info.checkpoint.is_some() { ", peripheries=2" } else { "" };
            let _ = writeln!(out, "  d{at} [label=\"{label}\"{style}];");
            let edge =
                if step.info.shuffle.is_some() { " [label=\"shuffle\", style=dashed]" } else { "" };
            step.parents.iter().for_each(|parent| _ = writeln!(out, "  d{parent} -> d{at}{edge};"));
        }
        out + "}"
    }

    /// As a Mermaid flowchart.
    pub fn to_mermaid(&self) -> String {
        let mut out = String::from("flowchart TD");
        for (at, step) in self.datasets.iter().enumerate() {
            let quote = |c: char| match c {
                '"' | '#' | '&' | '<' | '>' | '`' | '$' | '%' | '\\' | '*' => {
                    format!("#{};", c as u32)
                }
                _ => c.into(),
            };
            let lines = step.lines().into_iter().map(|line| line.chars().map(quote).collect());
            let label = lines.collect::<Vec<String>>().join("<br>");
            let _ = match step.info.checkpoint {
                Some(_) => write!(out, "\n  d{at}[(\"{label}\")]"),
                None => write!(out, "\n  d{at}[\"{label}\"]"),
            };
            let edge = if step.info.shuffle.is_some() { "-. shuffle .->" } else { "-->" };
            step.parents.iter().for_each(|parent| _ = write!(out, "\n  d{parent} {edge} d{at}"));
        }
        out
    }
}

fn missing(blocks: &Blocks) -> f64 {
    1.0 - f64::from(blocks.stored) / f64::from(blocks.count)
}

fn by_tier(bytes: &Tiers<u64>) -> String {
    let used = bytes.iter().filter(|(_, bytes)| **bytes > 0);
    used.map(|(tier, &bytes)| format!(", {} {tier}", show_size(bytes))).collect()
}

impl Step {
    /// Its title and then its facts, with no control characters.
    pub(super) fn lines(&self) -> Vec<String> {
        let DatasetInfo { label, names, level, partitions, shuffle, checkpoint, .. } = &self.info;
        let Blocks { count, stored, bytes, .. } = partitions;
        let names: String = names.iter().map(|name| format!(" as \"{name}\"")).collect();
        let mut lines = vec![format!("{label}{names}")];
        lines.push(match (*level, stored) {
            (Level::NONE, 0) => format!("{count} partition{}", if *count == 1 { "" } else { "s" }),
            _ => format!("{level}, {stored} of {count} stored{}", by_tier(bytes)),
        });
        if let short @ 1.. = self.info.under_replicated {
            lines[1] += &format!(", {short} with too few copies");
        }
        if let Some(checkpoint) = checkpoint {
            let size = show_size(checkpoint.bytes);
            lines.push(match checkpoint.automatic {
                true => format!("checkpoint, {size}"),
                false => format!("checkpoint, {size} at {}", checkpoint.path.display()),
            });
        } else if let Some(Blocks { count, stored, bytes, .. }) = shuffle {
            lines.push(format!("shuffle, {stored} of {count} outputs stored{}", by_tier(bytes)));
        }
        if self.recompute_ns > 0 {
            let verb = if checkpoint.is_some() { "reload" } else { "recompute" };
            lines.push(format!("{} to {verb}", show_nanoseconds(self.recompute_ns)));
        }
        lines.iter().map(|line| escape(line)).collect()
    }
}

/// One line for each dataset. A chain goes straight down, and only a choice of parents indents.
impl fmt::Display for Lineage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut is_shown = vec![false; self.datasets.len()];
        let mut stack =
            Vec::from_iter(self.datasets.first().map(|_| (0, String::new(), String::new())));
        while let Some((at, lead, indent)) = stack.pop() {
            let Step { parents, .. } = &self.datasets[at];
            let lines = self.datasets[at].lines();
            f.write_str(if at == 0 { "" } else { "\n" })?;
            if std::mem::replace(&mut is_shown[at], true) {
                write!(f, "{lead}#{at} {} (above)", lines[0])?;
                continue;
            }
            write!(f, "{lead}#{at} {} [{}]", lines[0], lines[1..].join("; "))?;
            if let [parent] = parents[..] {
                stack.push((parent, indent.clone(), indent));
                continue;
            }
            for (place, &parent) in parents.iter().enumerate().rev() {
                let (branch, rest) = if place + 1 == parents.len() {
                    ("└─ ", "   ")
                } else {
                    ("├─ ", "│  ")
                };
                let rest = if indent.chars().count() < 3 * MAX_INDENTS { rest } else { "" };
                stack.push((parent, format!("{indent}{branch}"), format!("{indent}{rest}")));
            }
        }
        Ok(())
    }
}
