//! A store's figures in Prometheus's text format.

use std::fmt::{self, Write};

use super::{Stats, Tier, TierStats, Tiers};

impl Stats {
    /// The figures in Prometheus's text format, version 0.0.4.
    pub fn to_prometheus(&self) -> String {
        let mut text = String::new();
        let each = |figure: fn(&TierStats) -> u64| Tiers::from_fn(|tier| figure(&self.tiers[tier]));
        let by_tier = [
            ("tier_capacity_bytes", "The budget", each(|tier| tier.capacity)),
            ("tier_used_bytes", "All that counts against the budget", each(|tier| tier.used)),
            ("tier_free_bytes", "What fits without evicting", each(|tier| tier.free)),
            ("tier_stored_bytes", "Copies of current values", each(|tier| tier.stored)),
            ("tier_reserved_bytes", "Set aside for writes and spills", each(|tier| tier.reserved)),
            ("tier_pinned_bytes", "Old values that readers hold", each(|tier| tier.pinned)),
            ("tier_index_bytes", "The index beyond its allowance", each(|tier| tier.index)),
            ("tier_pooled_bytes", "Free pages kept for reuse", each(|tier| tier.pooled)),
            ("tier_blocks", "Values with a copy in the tier", each(|tier| tier.blocks)),
            ("hits_total", "Reads answered by the tier", self.hits),
        ];
        for (name, help, values) in by_tier {
            let labels = ["{tier=\"memory\"}", "{tier=\"off_heap\"}", "{tier=\"disk\"}"];
            let samples = labels.into_iter().zip(Tier::ALL.map(|tier| values[tier]));
            let _ = family(&mut text, name, help, samples);
        }
        for (name, help, value) in [
            ("names", "Names, lost ones included", self.names),
            ("datasets", "Datasets in the lineage graph", self.datasets),
            ("index_bytes", "The memory that the index takes", self.index_bytes),
            ("catalog_bytes", "The catalog's files, less the values in them", self.catalog_bytes),
            ("misses_total", "Reads of names that were missing or lost", self.misses),
            ("spills_total", "Values written to disk by eviction, flush or stop", self.spills),
            ("promotions_total", "Values brought back from disk", self.promotions),
            ("drops_total", "Partitions and results dropped to make room", self.drops),
            ("computations_total", "Partitions and results computed or redone", self.computations),
        ] {
            let _ = family(&mut text, name, help, [("", value)]);
        }
        text
    }
}

fn family<'a>(
    text: &mut String,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (&'a str, u64)>,
) -> fmt::Result {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    writeln!(text, "# HELP blockd_{name} {help}.\n# TYPE blockd_{name} {kind}")?;
    samples.into_iter().try_for_each(|(tier, value)| writeln!(text, "blockd_{name}{tier} {value}"))
}
