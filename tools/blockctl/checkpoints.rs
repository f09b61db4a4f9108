//! `checkpoint`, `inspect` and `verify`.

use std::{os::unix::ffi::OsStrExt, path::Path};

use blockd::types::progress;
use blockd::{Client, Error, ErrorKind, Result, checkpoint::Checkpoint, types::units::show_size};

use crate::{output, text, values};

/// Prints the path and nothing else, for a script to keep.
pub fn write(client: &Client, name: &str, path: Option<&Path>) -> Result<()> {
    let checkpoint = progress::during("checkpointing", || client.checkpoint(name, path));
    output::print(checkpoint.map_err(values::suggest_ls)?.path().as_os_str().as_bytes())
}

pub fn inspect(path: &Path, json: bool) -> Result<()> {
    let checkpoint = Checkpoint::open(path).map_err(suggest_copy)?;
    let report = checkpoint.inspect().map_err(suggest_copy)?;
    if json {
        return output::print_json(&report);
    }
    let mut sections =
        vec![format!("{}\nid {}, format {}", summary(&checkpoint), report.id, report.version)];
    if !report.columns.is_empty() {
        let rows = report.columns.into_iter().map(|column| {
            let (plain, stored) = (show_size(column.plain_bytes), show_size(column.stored_bytes));
            [column.name, column.data_type, plain, stored, column.encodings.join(", ")]
        });
        sections.push(text::table(
            ["COLUMN", "TYPE", "SIZE", "STORED", "ENCODINGS"],
            &[2, 3],
            rows,
        ));
    }
    let rows = report.parts.into_iter().map(|part| {
        let (plain, stored) = (show_size(part.plain_bytes), show_size(part.stored_bytes));
        [part.file, text::number(part.rows), plain, stored]
    });
    sections.push(text::table(["PART", "ROWS", "SIZE", "STORED"], &[1, 2, 3], rows));
    output::print(sections.join("\n\n"))
}

pub fn verify(path: &Path) -> Result<()> {
    let checkpoint = Checkpoint::open(path).map_err(suggest_copy)?;
    progress::during("verifying", || checkpoint.verify()).map_err(suggest_copy)?;
    output::print(format!("intact: {}", summary(&checkpoint)))
}

fn summary(checkpoint: &Checkpoint) -> String {
    let rows = checkpoint.rows().map(|rows| format!(" of {}", text::counted(rows, "row")));
    let (plain, stored) = (show_size(checkpoint.size()), show_size(checkpoint.stored_bytes()));
    format!("{}{}, {plain} stored in {stored}", checkpoint.kind(), rows.unwrap_or_default())
}

/// Adds a remedy to an error about damage, unless it ends in a sentence of its own.
fn suggest_copy(error: Error) -> Error {
    match error.kind() == ErrorKind::Corrupt && !error.to_string().ends_with('.') {
        true => {
            Error::corrupt(format!("{error}. Use another copy, or write the checkpoint again."))
        }
        false => error,
    }
}
