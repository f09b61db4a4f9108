//! Reads one setting, alike after a flag and in the config file.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::builder::{OsStringValueParser, TypedValueParser};
use tracing::Level;

use crate::types::{
    Error, Result,
    text::nearest,
    units::{parse_duration, parse_size},
};

const SIZE_UNITS: [(&str, &str); 14] = [
    ("bytes", "B"),
    ("kib", "KiB"),
    ("mib", "MiB"),
    ("gib", "GiB"),
    ("tib", "TiB"),
    ("megs", "MiB"),
    ("gigs", "GiB"),
    ("kilobytes", "kB"),
    ("megabytes", "MB"),
    ("gigabytes", "GB"),
    ("terabytes", "TB"),
    ("kibibytes", "KiB"),
    ("mebibytes", "MiB"),
    ("gibibytes", "GiB"),
];
const TIME_UNITS: [&str; 5] = ["seconds", "minutes", "hours", "days", "weeks"];
const LOG_LEVELS: [&str; 5] = ["error", "warn", "info", "debug", "trace"];

/// Adds a right spelling to an error.
fn suggest(error: Error, spelling: Option<String>) -> Error {
    match spelling {
        Some(spelling) => Error::invalid(format!("{error} Did you mean {spelling:?}?")),
        None => error,
    }
}

fn number_and_unit(text: &str) -> (&str, &str) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim(), unit.trim())
}

pub fn size(text: &str) -> Result<u64> {
    let (number, unit) = number_and_unit(text);
    let lacks_unit = |bytes| number.contains('.') || (1..1024).contains(&bytes);
    if unit.is_empty() && parse_size(text).is_ok_and(lacks_unit) {
        let error = Error::invalid(format!("{text:?} is not a size: it has no unit."));
        return Err(suggest(error, Some(format!("{number} GiB"))));
    }
    parse_size(text).map_err(|error| {
        let is_misspelt = parse_size(&format!("1 {unit}")).is_err();
        let meant = nearest(unit, SIZE_UNITS.map(|(word, _)| word)).filter(|_| is_misspelt);
        let symbol = SIZE_UNITS.into_iter().find(|(word, _)| Some(*word) == meant);
        let spelling = format!("{} {}", number.replace(',', "."), symbol.map_or(unit, |s| s.1));
        // A comma before three digits more likely groups thousands.
        let is_grouped = number.rsplit_once(',').is_some_and(|(_, digits)| digits.len() == 3);
        suggest(error, Some(spelling).filter(|text| !is_grouped && parse_size(text).is_ok()))
    })
}

pub fn ttl(text: &str) -> Result<Duration> {
    let ttl = parse_duration(text).map_err(|error| {
        let (number, unit) = number_and_unit(text);
        let unit = if unit.is_empty() { Some("seconds") } else { nearest(unit, TIME_UNITS) };
        let spelling = unit.map(|unit| format!("{number} {unit}"));
        suggest(error, spelling.filter(|text| parse_duration(text).is_ok()))
    })?;
    match ttl.is_zero() {
        true => Err(Error::invalid(
            "a TTL of zero would keep nothing. Leave it out to keep everything.",
        )),
        false => Ok(ttl),
    }
}

pub fn log_level(text: &str) -> Result<Level> {
    text.trim().parse().map_err(|_| {
        let choices = LOG_LEVELS.join(", ");
        let error = Error::invalid(format!("{text:?} is not a log level. Choose from {choices}."));
        suggest(error, nearest(text, LOG_LEVELS).map(str::to_owned))
    })
}

/// A host and a port. The host is not looked up.
pub fn address(text: &str) -> Result<String> {
    let is_right = |text: &str| {
        let in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        text.parse::<SocketAddr>().is_ok()
            || text.split_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && host.chars().all(in_name) && port.parse::<u16>().is_ok()
            })
    };
    let text = text.trim();
    if is_right(text) {
        return Ok(text.to_owned());
    }
    let bare = text.split_once("://").map_or(text, |(_, rest)| rest);
    let bare = bare.split('/').next().unwrap_or(bare).trim_start_matches(':');
    let spelling = [bare.to_owned(), format!("127.0.0.1:{bare}")].into_iter().find(|t| is_right(t));
    let message =
        format!("{text:?} is not a host and a port. Write it like db1:7600 or [::1]:7600.");
    Err(suggest(Error::invalid(message), spelling))
}

pub fn path(path: PathBuf) -> Result<PathBuf> {
    match path.to_string_lossy() {
        text if text.is_empty() || text.contains('\0') => {
            Err(Error::invalid(format!("{text:?} is not a path. Leave it out for the default.")))
        }
        text if text.contains("://") => Err(Error::invalid(format!(
            "{text:?} is a URL, and the daemon keeps its files on this machine. Give a local path."
        ))),
        _ => Ok(path.clone()),
    }
}

/// [`path`] for a flag, whose value need not be UTF-8.
pub fn local_path() -> impl TypedValueParser<Value = PathBuf> {
    OsStringValueParser::new().try_map(|text| path(text.into()))
}

/// The id of a group that is given by name or by number.
pub fn group_id(group: &str) -> Result<u32> {
    let by_name = uzers::get_group_by_name(group).map(|group| group.gid());
    by_name.or_else(|| group.parse().ok().filter(|&id| id != u32::MAX)).ok_or_else(|| {
        Error::invalid(format!(
            "there is no group {group:?}. Make it with groupadd, or give its id."
        ))
    })
}
