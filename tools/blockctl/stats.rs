//! `stats`.

use blockd::{Client, Result, types::units::show_size};

use crate::{output, text};

pub fn run(client: &Client, json: bool) -> Result<()> {
    let stats = client.stats()?;
    if json {
        return output::print_json(&stats);
    }
    let header = [
        "TIER", "CAPACITY", "USED", "FREE", "STORED", "RESERVED", "PINNED", "POOLED", "BLOCKS",
        "HITS",
    ];
    let rows = stats.tiers.iter().map(|(tier, of)| {
        let sizes = [of.capacity, of.used, of.free, of.stored, of.reserved, of.pinned, of.pooled];
        let counts = [of.blocks, stats.hits[tier]];
        [tier.to_string()].into_iter().chain(sizes.map(show_size)).chain(counts.map(text::number))
    });
    output::print(format!(
        "{}\n\nnames {}, index {}, catalog {}\nmisses {}, spills {}, promotions {}",
        text::table(header, &Vec::from_iter(1..header.len()), rows),
        text::number(stats.names),
        show_size(stats.index_bytes),
        show_size(stats.catalog_bytes),
        text::number(stats.misses),
        text::number(stats.spills),
        text::number(stats.promotions),
    ))
}
