//! The tables that are stored, and how they are compared.

use std::{fs::File, path::Path};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::SchemaRef;
use blockd::Source;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use tpchgen::generators::LineItemGenerator;
use tpchgen_arrow::LineItemArrow;

use crate::Result;

const BATCH_ROWS: usize = 128 << 10;

pub struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    /// A Parquet file, or else TPC-H `lineitem` at scale 1.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let Some(file) = file else {
            return Self::read(
                LineItemArrow::new(LineItemGenerator::new(1.0, 1, 1)).with_batch_size(BATCH_ROWS),
            );
        };
        let read = || {
            let parquet = ParquetRecordBatchReaderBuilder::try_new(File::open(file)?)?;
            Self::read(parquet.with_batch_size(BATCH_ROWS).build()?)
        };
        read().map_err(|cause| format!("cannot read {} as Parquet: {cause}", file.display()).into())
    }

    pub fn read(reader: impl RecordBatchReader) -> Result<Self> {
        Ok(Self {
            schema: reader.schema(),
            batches: reader.collect::<std::result::Result<_, _>>()?,
        })
    }

    pub fn source(&self) -> Source<'static> {
        Source::table(self.schema.clone(), self.batches.clone())
    }

    pub fn rows(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// The same schema and rows, however they are cut into batches.
    pub fn equals(&self, other: &Self) -> bool {
        if self.schema != other.schema || self.rows() != other.rows() {
            return false;
        }
        let (mut theirs, mut skip) = (other.batches.iter().peekable(), 0);
        self.batches.iter().all(|ours| {
            let mut done = 0;
            while let Some(next) = theirs.peek().filter(|_| done < ours.num_rows()) {
                let rows = (ours.num_rows() - done).min(next.num_rows() - skip);
                if ours.slice(done, rows).columns() != next.slice(skip, rows).columns() {
                    return false;
                }
                (done, skip) = (done + rows, skip + rows);
                if skip == next.num_rows() {
                    skip = 0;
                    theirs.next();
                }
            }
            true
        })
    }
}
