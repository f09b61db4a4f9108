//! Writes Parquet with zstd, encoding the columns in parallel.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_schema::{Field, Schema};
use blockd::{Error, Result, Table, types::parallel};
use indicatif::ProgressBar;
use parquet::{
    arrow::{
        ArrowSchemaConverter, ArrowWriter,
        arrow_writer::{ArrowColumnWriter, compute_leaves},
    },
    basic::Compression,
    errors::ParquetError,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
};
use rayon::prelude::*;

/// A row group ends at either limit. It is held in memory, encoded, until then.
const GROUP_ROWS: usize = 1 << 20;
const GROUP_BYTES: usize = 64 << 20;

/// How much is encoded between two looks at those limits.
const STEP_ROWS: usize = 32 << 10;

pub fn write(table: &Table, out: impl Write + Send, bar: &ProgressBar) -> Result<()> {
    let schema = table.schema();
    check(&schema)?;
    let zstd = WriterProperties::builder().set_compression(Compression::ZSTD(Default::default()));
    let (mut file, groups) = ArrowWriter::try_new(out, schema, Some(zstd.build()))
        .and_then(ArrowWriter::into_serialized_writer)
        .map_err(failure)?;
    let (mut writers, mut rows) = (Vec::new(), 0);
    for batch in table.batches()? {
        let batch = batch?;
        for start in (0..batch.num_rows()).step_by(STEP_ROWS) {
            if rows == 0 {
                writers = groups
                    .create_column_writers(file.flushed_row_groups().len())
                    .map_err(failure)?;
            }
            let step = batch.slice(start, STEP_ROWS.min(batch.num_rows() - start));
            parallel::pool().install(|| encode(&step, &mut writers))?;
            rows += step.num_rows();
            bar.inc(step.num_rows() as u64);
            let bytes: usize = writers.iter().map(|of| of.get_estimated_total_bytes()).sum();
            if rows >= GROUP_ROWS || bytes >= GROUP_BYTES {
                end_group(&mut file, std::mem::take(&mut writers)).map_err(failure)?;
                rows = 0;
            }
        }
    }
    if rows > 0 {
        end_group(&mut file, writers).map_err(failure)?;
    }
    file.close().map(drop).map_err(failure)
}

/// Converts each column on its own, because the writer's refusal does not name it.
fn check(schema: &Schema) -> Result<()> {
    if schema.fields().is_empty() {
        return Err(Error::invalid("Parquet needs at least one column. Export it as .arrow."));
    }
    schema.fields().iter().try_for_each(|field| {
        let converted = ArrowSchemaConverter::new().convert(&Schema::new([field.clone()]));
        converted.map(drop).map_err(|cause| unsupported(field, cause))
    })
}

fn encode(batch: &RecordBatch, writers: &mut [ArrowColumnWriter]) -> Result<()> {
    let columns = batch.schema_ref().fields().par_iter().zip(batch.columns());
    let leaves = columns.map(|(field, column)| {
        let leaves = compute_leaves(field, column).map_err(|cause| unsupported(field, cause))?;
        Ok(Vec::from_iter(leaves.into_iter().map(|leaf| (field, leaf))))
    });
    let leaves = Vec::from_iter(leaves.collect::<Result<Vec<_>>>()?.into_iter().flatten());
    writers.par_iter_mut().zip(leaves).try_for_each(|(writer, (field, leaf))| {
        writer.write(&leaf).map_err(|cause| unsupported(field, cause))
    })
}

fn end_group(
    file: &mut SerializedFileWriter<impl Write + Send>,
    writers: Vec<ArrowColumnWriter>,
) -> Result<(), ParquetError> {
    let close = || writers.into_par_iter().map(ArrowColumnWriter::close).collect::<Vec<_>>();
    let mut group = file.next_row_group()?;
    for chunk in parallel::pool().install(close) {
        chunk?.append_to_row_group(&mut group)?;
    }
    group.close().map(drop)
}

fn unsupported(field: &Field, cause: ParquetError) -> Error {
    let (name, data_type) = (field.name(), field.data_type());
    Error::invalid(format!(
        "Parquet cannot hold column {name:?} of type {data_type} ({cause}). Export it as .arrow."
    ))
}

fn failure(error: ParquetError) -> Error {
    match error {
        ParquetError::External(cause) => io::Error::other(cause).into(),
        other => Error::invalid(other.to_string()),
    }
}
