use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Error, Result, text::nearest};

/// One of the three places where a value can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// Shared memory that the daemon owns.
    Memory,
    /// Flat files, mapped by readers and paged by the operating system.
    OffHeap,
    /// RocksDB.
    Disk,
}

impl Tier {
    /// Fastest first.
    pub const ALL: [Self; 3] = [Self::Memory, Self::OffHeap, Self::Disk];
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Memory => "memory",
            Self::OffHeap => "off-heap",
            Self::Disk => "disk",
        })
    }
}

/// Where a value is kept, in what form, and how many times.
///
/// ```
/// use blockd::Level;
///
/// let level: Level = "memory-and-disk".parse()?;
/// assert_eq!(level, Level::MEMORY_AND_DISK);
/// assert!(level.use_disk() && level.deserialized());
/// # Ok::<(), blockd::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Level {
    flags: u8,
    replication: u8,
}

const DISK: u8 = 1;
const MEMORY: u8 = 2;
const OFF_HEAP: u8 = 4;
const DESERIALIZED: u8 = 8;

const NAMES: [(&str, Level); 9] = [
    ("NONE", Level::NONE),
    ("DISK_ONLY", Level::DISK_ONLY),
    ("MEMORY_ONLY", Level::MEMORY_ONLY),
    ("MEMORY_ONLY_SER", Level::MEMORY_ONLY_SER),
    ("MEMORY_AND_DISK", Level::MEMORY_AND_DISK),
    ("MEMORY_AND_DISK_SER", Level::MEMORY_AND_DISK_SER),
    ("OFF_HEAP", Level::OFF_HEAP),
    ("OFF_HEAP_AND_DISK", Level::OFF_HEAP_AND_DISK),
    ("MEMORY_AND_DISK_DESER", Level::MEMORY_AND_DISK),
];

impl Level {
    /// Not persisted. `put` refuses it.
    pub const NONE: Self = Self::single(0);
    /// Compressed in RocksDB, and durable when `put` returns.
    pub const DISK_ONLY: Self = Self::single(DISK);
    /// In shared memory, read with no copy.
    pub const MEMORY_ONLY: Self = Self::single(MEMORY | DESERIALIZED);
    /// Compressed in shared memory.
    pub const MEMORY_ONLY_SER: Self = Self::single(MEMORY);
    /// As [`Self::MEMORY_ONLY`], and spilled to disk when memory is short.
    pub const MEMORY_AND_DISK: Self = Self::single(MEMORY | DISK | DESERIALIZED);
    /// As [`Self::MEMORY_ONLY_SER`], and spilled to disk when memory is short.
    pub const MEMORY_AND_DISK_SER: Self = Self::single(MEMORY | DISK);
    /// In a mapped file that outlives the daemon, read with no copy.
    pub const OFF_HEAP: Self = Self::single(OFF_HEAP);
    /// As [`Self::OFF_HEAP`], and spilled to disk when that tier is full. The default.
    pub const OFF_HEAP_AND_DISK: Self = Self::single(OFF_HEAP | DISK);

    /// Every level that stores one copy.
    pub const SINGLE_COPY: [Self; 7] = [
        Self::MEMORY_ONLY,
        Self::MEMORY_ONLY_SER,
        Self::MEMORY_AND_DISK,
        Self::MEMORY_AND_DISK_SER,
        Self::OFF_HEAP,
        Self::OFF_HEAP_AND_DISK,
        Self::DISK_ONLY,
    ];

    const fn single(flags: u8) -> Self {
        Self { flags, replication: 1 }
    }

    /// A level from Spark's five values. With `use_off_heap`, `use_memory` is ignored, and
    /// `deserialized` matters only in memory.
    pub fn new(
        use_disk: bool,
        use_memory: bool,
        use_off_heap: bool,
        deserialized: bool,
        replication: u8,
    ) -> Result<Self> {
        let resident = match (use_off_heap, use_memory, deserialized) {
            (true, ..) => OFF_HEAP,
            (false, true, true) => MEMORY | DESERIALIZED,
            (false, true, false) => MEMORY,
            (false, false, _) => 0,
        };
        let flags = resident | if use_disk { DISK } else { 0 };
        if flags == 0 || replication == 0 {
            return Err(Error::invalid("a storage level needs at least one tier and one copy"));
        }
        Ok(Self { flags, replication })
    }

    /// Whether the value may be on disk.
    pub fn use_disk(self) -> bool {
        self.flags & DISK != 0
    }

    /// Whether the value may be in shared memory.
    pub fn use_memory(self) -> bool {
        self.flags & MEMORY != 0
    }

    /// Whether the value may be in an off-heap file.
    pub fn use_off_heap(self) -> bool {
        self.flags & OFF_HEAP != 0
    }

    /// Whether the value is ready to use in memory, rather than compressed.
    pub fn deserialized(self) -> bool {
        self.flags & DESERIALIZED != 0
    }

    /// How many daemons hold the value.
    pub fn replication(self) -> u8 {
        self.replication
    }

    /// The tier that a value at this level is in while there is room.
    pub fn home(self) -> Tier {
        if self.use_off_heap() {
            Tier::OffHeap
        } else if self.use_memory() {
            Tier::Memory
        } else {
            Tier::Disk
        }
    }

    /// Whether the value is compressed in its home tier.
    pub fn packs(self) -> bool {
        self.flags & (OFF_HEAP | DESERIALIZED) == 0
    }
}

impl Default for Level {
    fn default() -> Self {
        Self::OFF_HEAP_AND_DISK
    }
}

impl FromStr for Level {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let spelled = text.trim().to_ascii_uppercase().replace('-', "_");
        let (stem, replication) = spelled
            .rsplit_once('_')
            .and_then(|(stem, copies)| Some((stem, copies.parse().ok()?)))
            .filter(|&(stem, copies)| copies > 0 && stem != "NONE")
            .unwrap_or((&spelled, 1));
        if let Some(&(_, level)) = NAMES.iter().find(|(name, _)| *name == stem) {
            return Ok(Self { replication, ..level });
        }
        let all = Self::SINGLE_COPY.map(|level| level.to_string());
        let hint = nearest(stem, &all).map_or(String::new(), |it| format!(" Did you mean {it}?"));
        Err(Error::invalid(format!(
            "unknown storage level {text:?}.{hint} The levels are {}; add _2 for a second copy.",
            all.join(", ")
        )))
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = NAMES.iter().find(|(_, level)| level.flags == self.flags);
        let (name, _) = named.expect("every constructor gives a named set of flags");
        match self.replication {
            1 => f.pad(name),
            copies => f.pad(&format!("{name}_{copies}")),
        }
    }
}

impl fmt::Debug for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Level {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            (self.flags, self.replication).serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Level {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            return String::deserialize(deserializer)?.parse().map_err(de::Error::custom);
        }
        let (flags, replication) = Deserialize::deserialize(deserializer)?;
        if replication == 0 || !NAMES.iter().any(|(_, level)| level.flags == flags) {
            return Err(de::Error::custom("not a storage level"));
        }
        Ok(Self { flags, replication })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_in_any_case_and_with_either_separator() {
        for level in Level::SINGLE_COPY {
            assert_eq!(level.to_string().to_lowercase().replace('_', "-").parse(), Ok(level));
        }
        assert_eq!("MEMORY_AND_DISK_DESER".parse(), Ok(Level::MEMORY_AND_DISK));
        assert_eq!("disk_only_3".parse(), Level::new(true, false, false, false, 3));
        assert_eq!("Memory-Only-Ser-2".parse(), Level::new(false, true, false, false, 2));
    }

    #[test]
    fn a_misspelt_level_is_refused_with_the_nearest_name() {
        let error = "memry_only".parse::<Level>().unwrap_err();
        assert!(error.to_string().contains("Did you mean MEMORY_ONLY?"), "{error}");
        assert!("DISK_ONLY_0".parse::<Level>().is_err());
    }

    #[test]
    fn five_values_need_a_tier_and_off_heap_overrides_memory() {
        assert!(Level::new(false, false, false, true, 1).is_err());
        assert!(Level::new(true, false, false, false, 0).is_err());
        assert_eq!(Level::new(true, true, true, false, 1), Ok(Level::OFF_HEAP_AND_DISK));
    }
}
