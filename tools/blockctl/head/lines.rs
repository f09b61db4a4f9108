//! The start of a value that is not a table: its lines if it is text, and else a hex dump.

use std::io::{self, Write};

use blockd::{Result, Value};

/// Bounds the search for the ends of the lines.
const MAX_BYTES_PER_LINE: usize = 64 << 10;
const DUMP_WIDTH_BYTES: usize = 16;

/// Enough to tell text from other bytes.
const MIN_SAMPLE_BYTES: usize = 4096;

pub fn first(value: Value, count: usize) -> Result<Vec<String>> {
    let mut start = Start { bytes: Vec::new(), newlines: 0, wanted_lines: count };
    if let Err(error) = value.write_to(&mut start)
        && !start.is_enough()
    {
        return Err(error);
    }
    Ok(match as_text(&start.bytes, start.is_enough()) {
        Some(text) => text.lines().take(count).map(str::to_owned).collect(),
        None => start.bytes.chunks(DUMP_WIDTH_BYTES).take(count).enumerate().map(dump).collect(),
    })
}

fn as_text(bytes: &[u8], is_cut: bool) -> Option<&str> {
    let text = match str::from_utf8(bytes) {
        Err(error) if is_cut && error.error_len().is_none() => {
            str::from_utf8(&bytes[..error.valid_up_to()])
        }
        whole => whole,
    };
    text.ok().filter(|text| !text.contains('\0'))
}

fn dump((line, bytes): (usize, &[u8])) -> String {
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
    let printable = |&byte: &u8| if matches!(byte, b' '..=b'~') { byte as char } else { '.' };
    let ascii: String = bytes.iter().map(printable).collect();
    format!("{:08x}  {hex:width$} |{ascii}|", line * DUMP_WIDTH_BYTES, width = 3 * DUMP_WIDTH_BYTES)
}

/// Fails once it has enough, so that the rest of the value is never read.
struct Start {
    bytes: Vec<u8>,
    newlines: usize,
    wanted_lines: usize,
}

impl Start {
    fn is_enough(&self) -> bool {
        let (len, lines) = (self.bytes.len(), self.wanted_lines);
        len >= lines.saturating_mul(DUMP_WIDTH_BYTES).max(MIN_SAMPLE_BYTES)
            && (self.newlines >= lines || len >= lines.saturating_mul(MAX_BYTES_PER_LINE))
    }
}

impl Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_enough() {
            return Err(io::ErrorKind::WriteZero.into());
        }
        let taken = &bytes[..bytes.len().min(MIN_SAMPLE_BYTES)];
        self.newlines += taken.iter().filter(|&&byte| byte == b'\n').count();
        self.bytes.extend_from_slice(taken);
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
