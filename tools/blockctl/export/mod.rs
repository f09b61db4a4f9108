//! `export`: streams a table into a Parquet or Arrow IPC file.

mod dictionaries;
mod parquet;

use std::{
    io::{BufWriter, Write},
    path::Path,
};

use arrow_ipc::writer::FileWriter;
use blockd::types::progress::{self, Total};
use blockd::{Client, Error, Kind, Result, Table};
use indicatif::ProgressBar;

use self::dictionaries::Dictionaries;
use crate::{output, panics, values};

const WRITE_BUFFER_BYTES: usize = 256 << 10;

pub enum Format {
    Parquet,
    Arrow,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "parquet" => Ok(Self::Parquet),
            Some(extension) if extension == "arrow" => Ok(Self::Arrow),
            _ => Err(Error::invalid(format!(
                "cannot export to {}: the extension chooses the format. End the name in .parquet \
                 or .arrow, or pipe an Arrow stream from `blockctl get`.",
                path.display()
            ))),
        }
    }
}

pub fn run(client: &Client, name: &str, path: &Path, format: Format) -> Result<()> {
    let value = values::open(client, name)?;
    let kind = value.meta().kind;
    if kind != Kind::Table {
        return Err(Error::invalid(format!(
            "cannot export {name:?}: its kind is {kind}, not table. `blockctl get` writes it out \
             as it is."
        )));
    }
    let table = value.into_table()?;
    progress::show("exporting", Total::Rows(table.rows()), |bar| {
        output::to_file(path, |out| {
            let mut out = BufWriter::with_capacity(WRITE_BUFFER_BYTES, out);
            panics::catch(|| match format {
                Format::Parquet => parquet::write(&table, &mut out, bar),
                Format::Arrow => write_arrow(&table, &mut out, bar),
            })?;
            Ok(out.flush()?)
        })
    })
}

fn write_arrow(table: &Table, out: impl Write, bar: &ProgressBar) -> Result<()> {
    let mut dictionaries = Dictionaries::gather(table)?;
    let mut writer = FileWriter::try_new(out, &table.schema())?;
    for batch in table.batches()? {
        let batch = dictionaries.apply(batch?)?;
        writer.write(&batch)?;
        bar.inc(batch.num_rows() as u64);
    }
    Ok(writer.finish()?)
}
