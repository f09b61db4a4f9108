//! The config file: TOML, with the flags as keys.

use std::{mem, ops::Range};

use toml::de::{DeTable, DeValue};

use super::{Options, values};
use crate::types::{
    Error, Result,
    text::{escape, nearest, shorten},
};

/// How much of a line an error quotes.
const MAX_QUOTED_CHARS: usize = 120;

type Setter = fn(&mut Options, &str) -> Result<()>;

fn set<T>(option: &mut Option<T>, value: Result<T>) -> Result<()> {
    value.map(|value| *option = Some(value))
}

const KEYS: [(&str, Setter); 14] = [
    ("dir", |all, text| set(&mut all.dir, values::path(text.into()))),
    ("socket", |all, text| set(&mut all.socket, values::path(text.into()))),
    ("group", |all, text| set(&mut all.group, Ok(text.into()))),
    ("memory", |all, text| set(&mut all.memory, values::size(text))),
    ("off_heap", |all, text| set(&mut all.off_heap, values::size(text))),
    ("off_heap_dir", |all, text| set(&mut all.off_heap_dir, values::path(text.into()))),
    ("disk", |all, text| set(&mut all.disk, values::size(text))),
    ("checkpoint_dir", |all, text| set(&mut all.checkpoint_dir, values::path(text.into()))),
    ("ttl", |all, text| set(&mut all.ttl, values::ttl(text))),
    ("metrics", |all, text| set(&mut all.metrics, values::address(text))),
    ("log_level", |all, text| set(&mut all.log_level, values::log_level(text))),
    ("listen", |all, text| set(&mut all.listen, values::address(text))),
    ("peer", |all, text| values::address(text).map(|at| all.peer.get_or_insert_default().push(at))),
    ("tls_dir", |all, text| set(&mut all.tls_dir, values::path(text.into()))),
];

/// Reads the bytes of a config file, and touches nothing else. An error starts with its line.
pub fn parse_config(bytes: &[u8]) -> Result<Options> {
    parse_checked(bytes, |_| Ok(()))
}

/// Also runs `check` after each key, so that its error gets that key's line.
pub fn parse_checked(bytes: &[u8], check: impl Fn(&Options) -> Result<()>) -> Result<Options> {
    let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
    let table = DeTable::parse(&text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let advice = mend_quotes(line_at(&text, &span).1)
            .map_or("Write each line like: memory = \"4 GiB\"".into(), |line| {
                format!("Did you mean: {line}")
            });
        blame(&text, &span, format!("{}. {advice}", error.message()))
    })?;
    let mut entries = Vec::from_iter(table.get_ref());
    entries.sort_by_key(|(key, _)| key.span().start);
    let (mut options, mut seen) = (Options::default(), [false; KEYS.len()]);
    for (key, value) in entries {
        let refuse = |why: String| blame(&text, &key.span(), why);
        let number = find_key(key.get_ref(), value.get_ref()).map_err(refuse)?;
        let (name, set) = KEYS[number];
        if mem::replace(&mut seen[number], true) {
            return Err(refuse(format!("{name} is set twice. Remove one.")));
        }
        let items = match value.get_ref() {
            DeValue::Array(items) if name == "peer" => items.iter().collect(),
            _ => vec![value],
        };
        for item in items {
            (as_typed(name, item.get_ref()).and_then(|typed| set(&mut options, &typed)))
                .and_then(|()| check(&options))
                .map_err(|error| blame(&text, &item.span(), error.to_string()))?;
        }
    }
    Ok(options)
}

fn find_key(key: &str, value: &DeValue) -> Result<usize, String> {
    let names = KEYS.map(|(name, _)| name);
    let spelt = if key == "peers" { "peer".into() } else { key.replace('-', "_") };
    if value.is_table() {
        return Err("the file has no sections. Put each key at the top level.".into());
    }
    names.iter().position(|name| *name == spelt).ok_or_else(|| {
        let advice = match nearest(&spelt, names) {
            Some(name) => format!("Did you mean {name:?}?"),
            None => format!("The keys are {}.", names.join(", ")),
        };
        format!("there is no key {:?}. {advice}", shorten(key, MAX_QUOTED_CHARS))
    })
}

/// A value as it would be typed after its flag.
fn as_typed(key: &str, value: &DeValue) -> Result<String> {
    match value {
        DeValue::String(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err(Error::invalid("the value is not UTF-8. Save the file as UTF-8."))
        }
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(i128::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string())),
        DeValue::Float(number) => Ok(number.as_str().to_owned()),
        other => Err(Error::invalid(format!(
            "{key} takes text in quotes, and not a TOML {}. Leave it out for the default.",
            other.type_str()
        ))),
    }
}

/// The line as `key = "value"`, if that differs and is all that it needs.
fn mend_quotes(line: &str) -> Option<String> {
    let (key, value) = line.split_once(['=', ':'])?;
    let is_edge = |c: char| c.is_whitespace() || "\"'“”„‘’;".contains(c);
    let value = value.split(" #").next()?.trim_matches(is_edge);
    let mended = format!("{} = {value:?}", key.trim());
    let is_plain = !value.starts_with('[') && mended.len() <= MAX_QUOTED_CHARS;
    (is_plain && DeTable::parse(line).is_err() && DeTable::parse(&mended).is_ok()).then_some(mended)
}

/// The number and the text of the line where a span starts.
fn line_at<'a>(text: &'a str, span: &Range<usize>) -> (usize, &'a str) {
    let before = text.bytes().take(span.start).filter(|&byte| byte == b'\n').count();
    (before + 1, text.split('\n').nth(before).unwrap_or_default())
}

fn blame(text: &str, span: &Range<usize>, why: String) -> Error {
    let (number, line) = line_at(text, span);
    let line = escape(&shorten(line.trim(), MAX_QUOTED_CHARS));
    Error::invalid(format!("line {number} ({line}): {}", escape(&why)))
}
