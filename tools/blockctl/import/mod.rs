//! `import`: streams Parquet and Arrow IPC files into one table.

mod format;
mod ipc;
mod parquet;
mod reader;
mod schema;

use std::{iter, path::PathBuf, sync::Arc};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchOptions};
use arrow_schema::{Schema, SchemaRef};
use blockd::types::progress::{self, Total};
use blockd::{Client, Error, PutOptions, Result, Source, types::Context};

use self::reader::Reader;
use crate::{
    input::{self, cannot},
    output, text,
};

/// Files whose columns are known to agree.
pub struct Import {
    schema: SchemaRef,
    /// Those that can be opened again are closed until their turn, so there may be any number.
    files: Vec<(PathBuf, Option<Reader>)>,
    /// The size of them all, unless one is a pipe.
    bytes: Option<u64>,
}

impl Import {
    /// Reads every schema, so that a mismatch in the last file is found before any work is done.
    pub fn open(paths: Vec<PathBuf>) -> Result<Self> {
        let mut import = Self { schema: Arc::new(Schema::empty()), files: vec![], bytes: Some(0) };
        for path in paths {
            let reader = Reader::open(&path)?;
            import.schema = match import.files.first() {
                Some((first, _)) => schema::merge(&import.schema, first, &reader.schema)
                    .context(|| cannot("import", &path))?,
                None => reader.schema.clone(),
            };
            import.bytes = import.bytes.zip(reader.len).map(|(sum, len)| sum + len);
            let stays_open =
                import.files.is_empty() || reader.len.is_none() || input::is_standard(&path);
            import.files.push((path, stays_open.then_some(reader)));
        }
        Ok(import)
    }

    pub fn put(self, client: &Client, name: &str, options: PutOptions) -> Result<()> {
        let (schema, mut rows) = (self.schema, 0);
        let (mut files, mut current) = (self.files.into_iter(), None::<(PathBuf, Reader)>);
        progress::show("importing", self.bytes.map_or(Total::UnknownBytes, Total::Bytes), |bar| {
            let mut next = || loop {
                if let Some((path, reader)) = &mut current
                    && let Some((batch, file_bytes)) = reader.next_batch()?
                {
                    bar.inc(file_bytes);
                    rows += batch.num_rows() as u64;
                    return conform(&schema, batch).map(Some).context(|| cannot("import", path));
                }
                let Some((path, reader)) = files.next() else { return Ok(None) };
                let reader = reader.map_or_else(|| Reader::open(&path), Ok)?;
                current = Some((path, reader));
            };
            let batches = iter::from_fn(|| next().map_err(Error::into).transpose());
            let table = Source::stream(RecordBatchIterator::new(batches, schema.clone()));
            client.put(name, table, options)
        })?;
        let columns = text::counted(schema.fields().len() as u64, "column");
        output::print(format!("imported {} and {columns}", text::counted(rows, "row")))
    }
}

fn conform(schema: &SchemaRef, batch: RecordBatch) -> Result<RecordBatch> {
    let (_, columns, rows) = batch.into_parts();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}
