//! Tells a file's format from its first bytes.

use std::fmt;

use blockd::{Error, Result};

/// How much of a file [`Format::detect`] wants to see.
pub const SAMPLE_BYTES: u64 = 512;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Parquet,
    ArrowFile,
    ArrowStream,
}

impl Format {
    /// For anything else, the error says what it seems to be and how to convert it.
    pub fn detect(start: &[u8]) -> Result<Self> {
        let problem = match start {
            [b'P', b'A', b'R', b'1', ..] => return Ok(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] => return Ok(Self::ArrowFile),
            [0xff, 0xff, 0xff, 0xff, ..] => return Ok(Self::ArrowStream),
            [] => "it is empty. Check what wrote it: even a table with no rows has a schema".into(),
            [b'P', b'A', b'R', b'E', ..] if !is_text(start) => {
                "it is encrypted Parquet. Decrypt it first".into()
            }
            [b'F', b'E', b'A', b'1', ..] => "it is Feather version 1. Save it as version 2".into(),
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
                "it is a compressed archive, not Parquet or Arrow IPC. Unpack it first".into()
            }
            _ if is_text(start) => convert_text(start),
            _ => "it is not Parquet or Arrow IPC, or its start is damaged. Convert it, or get \
                  another copy"
                .into(),
        };
        Err(Error::invalid(format!("{problem}. `blockctl put` stores any file as it is.")))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Parquet => "Parquet file",
            Self::ArrowFile => "Arrow IPC file",
            Self::ArrowStream => "Arrow IPC stream",
        })
    }
}

/// In any encoding that extends ASCII.
fn is_text(start: &[u8]) -> bool {
    start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace())
}

fn convert_text(start: &[u8]) -> String {
    let (name, function) = match start.trim_ascii_start() {
        [b'{' | b'[', ..] => ("JSON", "read_json"),
        _ => ("CSV", "read_csv"),
    };
    format!(
        "it looks like {name}, and import reads only Parquet and Arrow IPC. Convert it first, as \
         with: duckdb -c \"COPY (FROM {function}('FILE')) TO 'table.parquet'\""
    )
}
