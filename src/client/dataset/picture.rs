//! A lineage as a picture, with sources at the top.

use std::fmt::Write;

use super::Lineage;
use crate::types::{Level, text::shorten};

/// Only the nearest datasets are drawn.
const MAX_BOXES: usize = 48;
const MAX_LINE_CHARS: usize = 52;

const BOX_WIDTH: usize = 390;
const LINE_HEIGHT: usize = 16;
const BOX_HEIGHT: usize = 4 * LINE_HEIGHT + 12;
const GAP: usize = 28;

impl Lineage {
    /// As an SVG image. Shuffles are dashed, persisted datasets blue and checkpoints green.
    pub fn to_svg(&self) -> String {
        let steps = &self.datasets[..self.datasets.len().min(MAX_BOXES)];
        // Each dataset is in the row above its highest child. Row 0 is at the bottom.
        let (mut rows, mut filled) = (vec![0; steps.len()], vec![0; steps.len() + 1]);
        let mut columns = Vec::new();
        for (at, step) in steps.iter().enumerate() {
            columns.push(filled[rows[at]]);
            filled[rows[at]] += 1;
            for &parent in step.parents.iter().filter(|&&parent| parent < steps.len()) {
                rows[parent] = rows[parent].max(rows[at] + 1);
            }
        }
        let top_row = rows.iter().copied().max().unwrap_or(0);
        let corner = |at: usize| {
            (GAP + columns[at] * (BOX_WIDTH + GAP), GAP + (top_row - rows[at]) * (BOX_HEIGHT + GAP))
        };
        let width = GAP + filled.iter().max().unwrap_or(&1) * (BOX_WIDTH + GAP);
        let height = GAP + (top_row + 1) * (BOX_HEIGHT + GAP);
        let mut out = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
             viewBox='0 0 {width} {height}' font-family='monospace' font-size='12'>\
             <rect width='100%' height='100%' fill='white'/>"
        );
        if let hidden @ 1.. = self.datasets.len() - steps.len() {
            let _ = write!(
                out,
                "<text x='{GAP}' y='{LINE_HEIGHT}'>{hidden} earlier are not drawn</text>"
            );
        }
        for (at, step) in steps.iter().enumerate() {
            let (x, y) = corner(at);
            let dashes = if step.info.shuffle.is_some() { "5" } else { "none" };
            for &parent in step.parents.iter().filter(|&&parent| parent < steps.len()) {
                let (from_x, from_y) =
                    (corner(parent).0 + BOX_WIDTH / 2, corner(parent).1 + BOX_HEIGHT);
                // An edge that skips a row goes down the gap beside the boxes in between.
                let (side, to_x) = (from_x + (BOX_WIDTH + GAP) / 2, x + BOX_WIDTH / 2);
                let (below, above) = (from_y + GAP / 2, y - GAP / 2);
                let detour =
                    if below == above { String::new() } else { format!("H{side}V{above}") };
                let _ = write!(
                    out,
                    "<path d='M{from_x} {from_y}V{below}{detour}H{to_x}V{y}m-4 -6l4 6l4 -6' \
                     fill='none' stroke='#555' stroke-dasharray='{dashes}'/>"
                );
            }
            let fill = match (&step.info.checkpoint, step.info.level) {
                (Some(_), _) => "#dcf2dc",
                (None, Level::NONE) => "#f4f4f4",
                _ => "#dceafa",
            };
            let _ = write!(
                out,
                "<rect x='{x}' y='{y}' width='{BOX_WIDTH}' height='{BOX_HEIGHT}' rx='6' \
                 fill='{fill}' stroke='#555'/>"
            );
            for (number, line) in step.lines().iter().enumerate() {
                let text = shorten(line, MAX_LINE_CHARS).replace('&', "&amp;").replace('<', "&lt;");
                let text = text.replace('>', "&gt;").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
                let weight = if number == 0 { "bold" } else { "normal" };
                let (x, y) = (x + 8, y + 2 + (number + 1) * LINE_HEIGHT);
                let _ = write!(out, "<text x='{x}' y='{y}' font-weight='{weight}'>{text}</text>");
            }
        }
        out + "</svg>"
    }
}
