//! `stats`.

use blockd::{
    Client, Result, Stats,
    types::{UsageOptions, units::show_size},
};

use crate::{output, report, text};

/// A longer name would push every other row's figures off the screen.
const MAX_NAME_CHARS: usize = 60;

pub fn run(client: &Client, options: &UsageOptions, json: bool) -> Result<()> {
    let usage = report::without_self(client.usage(options)?);
    if json {
        return output::print_json(&usage);
    }
    let mut sections = vec![tiers(&usage.stats), counts(&usage.stats)];
    let mut shares = report::shares(&usage, usize::MAX);
    shares.iter_mut().for_each(|[name, ..]| *name = text::shorten(name, MAX_NAME_CHARS));
    if !shares.is_empty() {
        sections.push(text::table(report::SHARE_HEADER, &report::SHARE_FIGURES, shares));
    }
    if !usage.clients.is_empty() {
        let clients = usage.clients.iter().map(report::client);
        sections.push(text::table(report::CLIENT_HEADER, &report::CLIENT_FIGURES, clients));
    }
    if usage.clients.iter().any(|client| client.pins.is_none()) {
        sections.push(report::UNSEEN_NOTE.into());
    }
    output::print(sections.join("\n\n"))
}

fn tiers(stats: &Stats) -> String {
    let header = [
        "TIER", "CAPACITY", "USED", "FREE", "STORED", "RESERVED", "PINNED", "POOLED", "BLOCKS",
        "HITS",
    ];
    let rows = stats.tiers.iter().map(|(tier, of)| {
        let sizes = [of.capacity, of.used, of.free, of.stored, of.reserved, of.pinned, of.pooled];
        let counts = [of.blocks, stats.hits[tier]];
        [tier.to_string()].into_iter().chain(sizes.map(show_size)).chain(counts.map(text::number))
    });
    text::table(header, &Vec::from_iter(1..header.len()), rows)
}

fn counts(stats: &Stats) -> String {
    let reads = report::reads(stats);
    format!(
        "names {}, datasets {}, index {}, catalog {}\nhit rate {}, {}",
        text::number(stats.names),
        text::number(stats.datasets),
        show_size(stats.index_bytes),
        show_size(stats.catalog_bytes),
        report::percent(reads - stats.misses, reads),
        report::counts(stats)
            .map(|(what, count)| format!("{what} {}", text::number(count)))
            .join(", "),
    )
}
