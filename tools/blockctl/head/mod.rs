//! `head`: the first rows of a table, or the start of any other value.

mod json;
mod lines;

use arrow_array::RecordBatch;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use blockd::{Client, Kind, Result, Table};

use crate::{output, text, values};

const MAX_CELL_CHARS: usize = 48;
const MAX_LINE_CHARS: usize = 400;

pub fn run(client: &Client, name: &str, count: usize, json: bool) -> Result<()> {
    let value = values::open(client, name)?;
    if value.meta().kind == Kind::Table {
        let table = value.into_table()?;
        let batches = first_rows(&table, count)?;
        return match json {
            true => output::print_json_text(&json::rows(&batches)?),
            false => output::print(show(&table, &batches)?),
        };
    }
    let lines = lines::first(value, count)?;
    if json {
        return output::print_json(&lines);
    }
    lines.iter().try_for_each(|line| {
        let fields: Vec<_> =
            text::shorten(line, MAX_LINE_CHARS).split('\t').map(text::escape).collect();
        output::print(fields.join("\t"))
    })
}

fn first_rows(table: &Table, mut count: usize) -> Result<Vec<RecordBatch>> {
    let (mut scan, mut batches) = (table.batches()?, Vec::new());
    while count > 0
        && let Some(batch) = scan.next().transpose()?
    {
        let len = count.min(batch.num_rows());
        batches.push(batch.slice(0, len));
        count -= len;
    }
    Ok(batches)
}

fn show(table: &Table, batches: &[RecordBatch]) -> Result<String> {
    let (schema, options) = (table.schema(), FormatOptions::new().with_null("null"));
    let (fields, cell) = (schema.fields(), |cell: String| text::shorten(&cell, MAX_CELL_CHARS));
    let mut rows = vec![Vec::from_iter(fields.iter().map(|of| cell(of.data_type().to_string())))];
    for batch in batches {
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        rows.extend(
            (0..batch.num_rows()).map(|row| {
                columns.iter().map(|column| cell(column.value(row).to_string())).collect()
            }),
        );
    }
    let footer = format!(
        "{} of {}, {}",
        text::number(rows.len() as u64 - 1),
        text::counted(table.rows(), "row"),
        text::counted(fields.len() as u64, "column")
    );
    let numeric =
        Vec::from_iter((0..fields.len()).filter(|&at| fields[at].data_type().is_numeric()));
    let header = fields.iter().map(|field| field.name());
    Ok(format!("{}\n\n{footer}", text::table(header, &numeric, rows)))
}
