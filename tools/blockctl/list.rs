//! `ls`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use blockd::{Client, Info, Result, types::units::show_size};

use crate::{output, selection::Selection, text};

pub fn run(client: &Client, prefix: &str, selection: &Selection, json: bool) -> Result<()> {
    let infos = selection.apply(client.list(prefix)?);
    if json {
        return output::print_json(&infos);
    }
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let rows = infos.iter().map(|info| {
        let time_left = |ms| roughly(Duration::from_millis(ms).saturating_sub(now));
        [
            info.name.clone(),
            info.kind.to_string(),
            text::number(info.rows),
            show_size(info.size),
            info.level.to_string(),
            stored(info),
            roughly(now.saturating_sub(Duration::from_millis(info.created_ms))),
            info.expires_ms.map_or("-".into(), time_left),
        ]
    });
    let header = ["NAME", "KIND", "ROWS", "SIZE", "LEVEL", "STORED", "AGE", "TTL"];
    output::print(text::table(header, &[2, 3, 6, 7], rows))?;
    if selection.is_whole() { crate::cached::append(client, prefix) } else { Ok(()) }
}

fn stored(info: &Info) -> String {
    let copies = info.stored.iter().filter(|(_, bytes)| **bytes > 0);
    let copies: Vec<_> =
        copies.map(|(tier, &bytes)| format!("{tier} {}", show_size(bytes))).collect();
    match (info.lost, copies.is_empty()) {
        (true, _) => "LOST".into(),
        (false, true) => "-".into(),
        (false, false) => copies.join(", "),
    }
}

/// In the largest unit of which there are at least two.
fn roughly(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let unit =
        [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter().find(|(len, _)| seconds >= 2 * len);
    let (len, letter) = unit.unwrap_or((1, 's'));
    format!("{}{letter}", seconds / len)
}
