//! Text for people: tables and counts.

pub use blockd::types::text::{escape, shorten};
use comfy_table::{CellAlignment, Table, presets};
use indicatif::HumanCount;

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
