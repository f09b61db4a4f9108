//! Sizes and durations as people type and read them.

use std::time::Duration;

use super::{Error, Result};

/// Reads `4g`, `4 GiB`, `1.5GB` or `4096`. `kB`, `MB` and `GB` are powers of 1000; `KiB`, `MiB`,
/// `GiB` and the bare letters, as in Spark and Docker, are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    // Text that is copied from a page often has a no-break space before its unit.
    let text = &*text.trim().replace(char::is_whitespace, " ");
    let config = parse_size::Config::new();
    let config = if text.ends_with(['b', 'B']) { config } else { config.with_binary() };
    let refuse =
        || Error::invalid(format!("{text:?} is not a size. Write it like 512MiB, 4g or 1.5GB."));
    // The parser skips spaces between digits, which would read "1 5g" as 15 GiB.
    if text.split_whitespace().skip(1).any(|word| word.starts_with(|c: char| c.is_ascii_digit())) {
        return Err(refuse());
    }
    config.parse_size(text).map_err(|_| refuse())
}

/// Reads `90s`, `2h`, `1.5 days` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(Error::invalid(format!("{text:?} is ambiguous. For M, write min or months.")));
    }
    humantime::parse_duration(text.trim()).map_err(|cause| {
        Error::invalid(format!(
            "{text:?} is not a duration ({cause}). Write it like 90s, 2h or 7d."
        ))
    })
}

/// Whole milliseconds, rounded up.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// Shows a size like `1.2 GiB`.
pub fn show_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().iec().to_string()
}

/// Shows a time like `3.4 ms`.
pub fn show_nanoseconds(nanoseconds: u64) -> String {
    let units = [(3600e9, "h"), (60e9, "min"), (1e9, "s"), (1e6, "ms")];
    let (len, unit) =
        units.into_iter().find(|&(len, _)| nanoseconds as f64 >= len).unwrap_or((1e3, "µs"));
    format!("{:.1} {unit}", nanoseconds as f64 / len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("4g", 4 << 30),
            ("4 GiB", 4 << 30),
            (" 256mib ", 256 << 20),
            ("1.5GB", 1_500_000_000),
            ("4096", 4096),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "lots", "-1g", "1,5g", "1 5g", "4 gigs"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("1.5h"), Ok(Duration::from_secs(5400)));
        assert!(parse_duration("90").unwrap_err().to_string().contains("90s"));
    }
}
