//! `peers`.

use std::time::Duration;

use blockd::{Client, Health, Result, types::units::show_nanoseconds};

use crate::{output, text};

pub fn run(client: &Client, forget: Option<&str>, json: bool) -> Result<()> {
    forget.map(|address| client.forget_peer(address)).transpose()?;
    let cluster = client.peers()?;
    if json {
        return output::print_json(&cluster);
    }
    if cluster.peers.is_empty() {
        return output::print(
            "this daemon has no peers. Start it with --listen, --peer and --tls-dir.",
        );
    }
    let rows = cluster.peers.iter().map(|peer| {
        let down_for = |ms| humantime::format_duration(Duration::from_secs(ms / 1000));
        let health = match (peer.health, peer.down_ms) {
            (Health::Up, _) => "up".into(),
            (Health::CatchingUp, _) => "catching up".into(),
            (Health::Forgotten, _) => "forgotten".into(),
            (Health::Down, since) => format!("down for {}", down_for(since.unwrap_or(0))),
        };
        let if_up = |count| text::number(peer.round_trip_us.and(Some(count)));
        [
            peer.address.clone(),
            health,
            peer.round_trip_us.map_or("-".into(), |us| show_nanoseconds(us * 1000)),
            if_up(peer.copies),
            if_up(peer.lag),
            peer.error.clone().unwrap_or_default(),
        ]
    });
    let table =
        text::table(["PEER", "HEALTH", "ROUND TRIP", "COPIES", "LAG", ""], &[2, 3, 4], rows);
    let (all, short) =
        (text::counted(cluster.replicated, "block"), text::number(cluster.under_replicated));
    output::print(format!("{table}\n\n{all} replicated, {short} with too few copies"))
}
