//! Text for people: tables, counts, and users' strings made safe for a terminal.

use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

/// Whether a terminal would act on the character: by moving, recolouring or reordering text.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out control characters, as in `\n` and `\u{1b}`.
pub fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_control(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    escaped
}

/// At most `max_chars` characters, the last being `…` if some were left out.
pub fn shorten(text: &str, max_chars: usize) -> String {
    match text.chars().nth(max_chars) {
        Some(_) => text.chars().take(max_chars - 1).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// Like `6,001,215`, or `-` for none.
pub fn number(count: impl Into<Option<u64>>) -> String {
    count.into().map_or("-".into(), |count| HumanCount(count).to_string())
}

/// Like `1 row` or `1,200 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Lines up escaped cells in columns. Those at `right_aligned` are figures.
pub fn table<Row: IntoIterator<Item: AsRef<str>>>(
    header: impl IntoIterator<Item: AsRef<str>>,
    right_aligned: &[usize],
    rows: impl IntoIterator<Item = Row>,
) -> String {
    fn cells(row: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
        row.into_iter().map(|cell| escape(cell.as_ref())).collect()
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(cells(header));
    table.add_rows(rows.into_iter().map(cells));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
        if right_aligned.contains(&column.index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}
