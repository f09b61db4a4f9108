//! What `top` shows.

use blockd::{Stats, TierStats, types::units::show_size};
use ratatui::{
    Frame,
    style::Stylize,
    text::{Line, Text},
};

use super::{
    State,
    columns::{Columns, fit},
};
use crate::{report, text};

const TIERS: Columns<7> = Columns {
    header: ["TIER", "", "USED", "BUDGET", "STALE", "BLOCKS", "HITS/S"],
    figures: &[2, 3, 4, 5, 6],
    elastic: 1,
    optional: 7,
};
const SHARES: Columns<8> = Columns {
    header: report::SHARE_HEADER,
    figures: &report::SHARE_FIGURES,
    elastic: 0,
    optional: 6,
};
const CLIENTS: Columns<6> = Columns {
    header: report::CLIENT_HEADER,
    figures: &report::CLIENT_FIGURES,
    elastic: 5,
    optional: 6,
};

/// About what the tiers' other columns take.
const TIER_FIGURES_WIDTH: usize = 64;

pub fn draw(frame: &mut Frame, state: &State) {
    let (width, height) = (usize::from(frame.area().width), usize::from(frame.area().height));
    let (usage, blank) = (&state.usage, || [Line::default()]);
    let mut lines = vec![title(state, width)];
    lines.extend(tiers(state, width));
    lines.extend(activity(state).map(|line| Line::from(fit(&line, width))));
    lines.extend(blank());

    // Two headers, the line between the tables, and the footer.
    let rows = height.saturating_sub(lines.len() + 4);
    let share_rows = usage.largest.len() + 1;
    let client_rows = usage.clients.len().min((rows / 3).max(rows.saturating_sub(share_rows)));
    lines.extend(
        SHARES.lines(&report::shares(usage, (rows - client_rows).saturating_sub(1)), width),
    );
    lines.extend(blank());
    let clients = Vec::from_iter(usage.clients.iter().take(client_rows).map(report::client));
    lines.extend(CLIENTS.lines(&clients, width));

    lines.resize(height.saturating_sub(1), Line::default());
    lines.push(footer(state, width));
    frame.render_widget(Text::from(lines), frame.area());
}

fn title(state: &State, width: usize) -> Line<'static> {
    let (stats, clients) = (&state.usage.stats, state.usage.clients.len() as u64);
    let counts = [(stats.names, "name"), (stats.datasets, "dataset"), (clients, "client")];
    let counts = counts.map(|(count, noun)| text::counted(count, noun)).join(", ");
    Line::from(fit(&format!("blockd: {counts} at {}", text::escape(&state.socket)), width)).bold()
}

/// How much a count has grown between the last two answers. A restart sets it back.
fn growth(state: &State, count: impl Fn(&Stats) -> u64) -> Option<u64> {
    count(&state.usage.stats).checked_sub(count(&state.earlier.as_ref()?.0))
}

fn per_second(state: &State, count: impl Fn(&Stats) -> u64) -> Option<u64> {
    let seconds = state.earlier.as_ref()?.1.as_secs_f64();
    Some((growth(state, count)? as f64 / seconds).round() as u64)
}

fn tiers(state: &State, width: usize) -> Vec<Line<'static>> {
    let rows = state.usage.stats.tiers.iter().map(|(tier, of)| {
        [
            tier.to_string(),
            bar(of, width.saturating_sub(TIER_FIGURES_WIDTH).clamp(8, 60)),
            show_size(of.used),
            show_size(of.capacity),
            report::size(of.pinned),
            text::number(of.blocks),
            text::number(per_second(state, |stats| stats.hits[tier])),
        ]
    });
    TIERS.lines(&Vec::from_iter(rows), width)
}

/// What is stored, what else is used, and what is free.
fn bar(tier: &TierStats, width: usize) -> String {
    let cells = |bytes: u64| {
        let share = bytes as f64 / tier.capacity.max(tier.used).max(1) as f64;
        ((share * width as f64).round() as usize).min(width)
    };
    let (stored, used) = (cells(tier.stored.min(tier.used)), cells(tier.used));
    ["█".repeat(stored), "▒".repeat(used - stored), "·".repeat(width - used)].concat()
}

fn activity(state: &State) -> [String; 2] {
    let stats = &state.usage.stats;
    let hits = |stats: &Stats| report::reads(stats) - stats.misses;
    let now = growth(state, hits).zip(growth(state, report::reads));
    let [misses, spills, promotions, drops, computed] = [0, 1, 2, 3, 4].map(|number| {
        let (what, count) = report::counts(stats)[number];
        let rate = per_second(state, |stats| report::counts(stats)[number].1).filter(|&n| n > 0);
        let rate = rate.map(|rate| format!(" (+{}/s)", text::number(rate)));
        format!("{what} {}{}", text::number(count), rate.unwrap_or_default())
    });
    let now = now.map_or("-".into(), |(hits, reads)| report::percent(hits, reads));
    let ever = report::percent(hits(stats), report::reads(stats));
    [
        format!("hit rate {now} now, {ever} in all   {misses}   {promotions}"),
        format!("{spills}   {drops}   {computed}   index {}", show_size(stats.index_bytes)),
    ]
}

fn footer(state: &State, width: usize) -> Line<'static> {
    if let Some(error) = &state.trouble {
        return Line::from(fit(&text::escape(&error.to_string()), width)).red().bold();
    }
    let order = state.options.tier.map_or("any tier".into(), |tier| tier.to_string());
    let mut help = format!("largest in {order}   m memory  o off-heap  d disk  a any  q quit");
    if state.usage.clients.iter().any(|client| client.pins.is_none()) {
        help += "   ? needs root";
    }
    Line::from(fit(&help, width)).dim()
}
