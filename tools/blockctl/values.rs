//! `put`, `get` and `rm`.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
    path::Path,
};

use blockd::types::progress::{self, Total};
use blockd::{Client, Error, ErrorKind, Kind, PutOptions, Result, Source, Value};

use crate::{
    input::{self, Input},
    output::{self, Output},
};

pub fn put(client: &Client, name: &str, input: Input, options: PutOptions) -> Result<()> {
    // A bar would be drawn over what is being typed.
    if input.is_terminal() {
        return client.put(name, Source::reader(input), options);
    }
    let len = input.len;
    progress::show("storing", len.map_or(Total::UnknownBytes, Total::Bytes), |bar| {
        let mut source = Source::reader(bar.wrap_read(input));
        if let Some(len) = len {
            source = source.with_size_hint(len);
        }
        client.put(name, source, options)
    })
}

pub fn get(client: &Client, name: &str, path: Option<&Path>) -> Result<()> {
    let value = open(client, name)?;
    let total = match value.meta().kind {
        // A compressed table's size leaves out the stream's metadata and padding.
        Kind::Table => Total::UnknownBytes,
        _ => Total::Bytes(value.meta().size),
    };
    let write = |value: Value, out: Output| {
        progress::show("writing", total, |bar| value.write_to(bar.wrap_write(out)))
    };
    match path.filter(|path| !input::is_standard(path)) {
        Some(path) => output::to_file(path, |out| write(value, out)),
        None if io::stdout().is_terminal() => output::to_stdout(|out| value.write_to(out)),
        None => output::to_stdout(|out| write(value, out)),
    }
}

/// Deletes every name that exists, and then fails if one did not.
pub fn remove(client: &Client, names: &[String]) -> Result<()> {
    let (mut seen, mut missing) = (HashSet::new(), Vec::new());
    for name in names.iter().filter(|&name| seen.insert(name)) {
        match client.delete(name) {
            Ok(true) => {}
            Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
            _ => missing.push(format!("{name:?}")),
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let message = format!("nothing is stored as {}", missing.join(", "));
    Err(suggest_ls(Error::new(ErrorKind::NotFound, message)))
}

/// The current version of a name. Getting it can be long work, if it comes back from disk.
pub fn open(client: &Client, name: &str) -> Result<Value> {
    progress::during("reading", || client.open(name)).map_err(suggest_ls)
}

/// Adds the remedy to an error about a missing name.
pub fn suggest_ls(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => {
            Error::new(error.kind(), format!("{error}. `blockctl ls` lists the names."))
        }
        _ => error,
    }
}
