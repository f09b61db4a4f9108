//! Fits a table to the width of the terminal.

use std::iter;

use ratatui::{
    style::Stylize,
    text::{Line, Span},
};
use unicode_truncate::{Alignment, UnicodeTruncateStr};

use crate::text;

const GAP: &str = "  ";

/// Columns are left out before the one that gives way is cut to less than this.
const MIN_ELASTIC_WIDTH: usize = 16;

/// How a table is laid out.
pub struct Columns<'a, const N: usize> {
    pub header: [&'a str; N],
    /// Those that are aligned to the right.
    pub figures: &'a [usize],
    /// The one that is cut short to make the rest fit.
    pub elastic: usize,
    /// Those from this one on are left out, the last first, unless there is plenty of room.
    pub optional: usize,
}

fn width_of(text: &str) -> usize {
    Span::raw(text).width()
}

/// At most `width` cells of a terminal, ending in `…` if some text was left out.
pub fn fit(text: &str, width: usize) -> String {
    match width_of(text) <= width {
        true => text.to_owned(),
        false => format!("{}…", text.unicode_truncate(width.saturating_sub(1)).0),
    }
}

impl<const N: usize> Columns<'_, N> {
    /// The header and the rows, escaped.
    pub fn lines(&self, rows: &[[String; N]], width: usize) -> Vec<Line<'static>> {
        let rows = rows.iter().map(|row| row.each_ref().map(|cell| text::escape(cell)));
        let rows: Vec<_> = iter::once(self.header.map(str::to_owned)).chain(rows).collect();
        let widest = |column: usize| rows.iter().map(|row| width_of(&row[column])).max();
        let mut widths: Vec<_> = (0..N).filter_map(widest).collect();
        let wanted = std::mem::take(&mut widths[self.elastic]);
        let room = |widths: &[usize]| {
            width.saturating_sub(widths.iter().sum::<usize>() + (widths.len() - 1) * GAP.len())
        };
        let needed = |count| MIN_ELASTIC_WIDTH * if count > self.optional { 2 } else { 1 };
        while room(&widths) < wanted.min(needed(widths.len()))
            && widths.len() > self.elastic.max(2) + 1
        {
            widths.pop();
        }
        widths[self.elastic] = wanted.min(room(&widths)).max(1);

        let line = |row: &[String; N]| {
            let cells = iter::zip(row, &widths).enumerate().map(|(column, (cell, &width))| {
                let is_figure = self.figures.contains(&column);
                let side = if is_figure { Alignment::Right } else { Alignment::Left };
                fit(cell, width).unicode_pad(width, side, true).into_owned()
            });
            Vec::from_iter(cells).join(GAP)
        };
        let header = line(&rows[0]).unicode_pad(width, Alignment::Left, true).into_owned();
        let body = rows[1..].iter().map(|row| Line::from(line(row)));
        iter::once(Line::from(header).reversed()).chain(body).collect()
    }
}
