//! Which names `ls` lists, and in what order.

use std::cmp::Reverse;

use blockd::{Info, Level, Tier, types::units::parse_size};
use clap::ValueEnum;

#[derive(clap::Args)]
pub struct Selection {
    /// The order: by name, or the largest, oldest or first to expire at the top
    #[arg(long, value_enum, default_value = "name", value_name = "KEY")]
    sort: Order,
    /// Turn the order around
    #[arg(short, long)]
    reverse: bool,
    /// List only the first N
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// List only what has a copy in this tier: memory, off-heap or disk
    #[arg(long, value_parser = parse_tier)]
    tier: Option<Tier>,
    /// List only what is at this storage level
    #[arg(long)]
    level: Option<Level>,
    /// List only values of this kind
    #[arg(long, value_parser = ["bytes", "table", "text", "array", "object"])]
    kind: Option<String>,
    /// List only what is at least this large before compression, such as 100m
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    min_size: Option<u64>,
    /// List only what is lost
    #[arg(long)]
    lost: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Name,
    Size,
    Memory,
    #[value(alias = "off_heap")]
    OffHeap,
    Disk,
    Age,
    Ttl,
}

pub fn parse_tier(text: &str) -> Result<Tier, &'static str> {
    let name = text.to_lowercase().replace('_', "-");
    let tier = Tier::ALL.into_iter().find(|tier| tier.to_string() == name);
    tier.ok_or("the tiers are memory, off-heap and disk")
}

impl Selection {
    /// Whether it leaves nothing out.
    pub fn is_whole(&self) -> bool {
        let Self { limit, tier, level, kind, min_size, lost, .. } = self;
        matches!((limit, tier, level, kind, min_size, lost), (None, None, None, None, None, false))
    }

    /// Takes them in the order of their names, which then breaks ties.
    pub fn apply(&self, mut infos: Vec<Info>) -> Vec<Info> {
        infos.retain(|info| {
            self.tier.is_none_or(|tier| info.stored[tier] > 0)
                && self.level.is_none_or(|level| info.level == level)
                && self.kind.as_ref().is_none_or(|kind| info.kind.to_string() == *kind)
                && self.min_size.is_none_or(|size| info.size >= size)
                && (info.lost || !self.lost)
        });
        match self.sort {
            Order::Name => {}
            Order::Size => infos.sort_by_key(|info| Reverse(info.size)),
            Order::Memory => infos.sort_by_key(|info| Reverse(info.stored.memory)),
            Order::OffHeap => infos.sort_by_key(|info| Reverse(info.stored.off_heap)),
            Order::Disk => infos.sort_by_key(|info| Reverse(info.stored.disk)),
            Order::Age => infos.sort_by_key(|info| (info.created_ms, info.version)),
            Order::Ttl => infos.sort_by_key(|info| info.expires_ms.unwrap_or(u64::MAX)),
        }
        if self.reverse {
            infos.reverse();
        }
        infos.truncate(self.limit.unwrap_or(usize::MAX));
        infos
    }
}
