//! One version of a table.

use std::{fmt, sync::Arc};

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_buffer::Buffer;
use arrow_schema::SchemaRef;

use super::on_disk::Witness;
use crate::{
    codec::{self, ReadAt, TableDecoder, flat},
    types::Result,
};

/// One version of a table, which can be scanned any number of times. Clones are cheap.
///
/// At the deserialized and off-heap levels its batches are the store's own memory. Otherwise each
/// scan decodes only the selected columns, in bounded memory.
#[derive(Clone)]
pub struct Table {
    form: Form,
    schema: SchemaRef,
    rows: u64,
    projection: Option<Vec<usize>>,
}

#[derive(Clone)]
enum Form {
    Flat(Buffer),
    Packed(TableDecoder, Witness),
}

impl Form {
    fn batches(&self, projection: Option<&[usize]>) -> Result<Box<dyn RecordBatchReader + Send>> {
        match self {
            // SAFETY: a client stores a flat table only from `flat::Encoder`, a view never changes,
            // and the daemon checks whatever has been through a file.
            Self::Flat(stream) => unsafe { flat::read(stream.clone(), projection) },
            Self::Packed(decoder, witness) => {
                let (mut batches, witness) = (decoder.batches(projection)?, witness.clone());
                Ok(codec::batch_reader(batches.schema(), move || {
                    batches.next().transpose().map_err(|error| witness.report(error.into()))
                }))
            }
        }
    }
}

impl Table {
    /// `stream` must have come from the store as a table, and not been written to since.
    pub(super) fn flat(stream: Buffer, rows: u64) -> Result<Self> {
        let form = Form::Flat(stream);
        Ok(Self { schema: form.batches(None)?.schema(), form, rows, projection: None })
    }

    pub(super) fn packed(source: Arc<dyn ReadAt>, witness: Witness) -> Result<Self> {
        let decoder = TableDecoder::open(source).map_err(|error| witness.report(error))?;
        let (schema, rows) = (decoder.schema(), decoder.rows());
        Ok(Self { form: Form::Packed(decoder, witness), schema, rows, projection: None })
    }

    /// The schema of its batches.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// How many rows there are.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The same table with only these columns, in this order.
    pub fn select(&self, columns: &[impl AsRef<str>]) -> Result<Self> {
        let chosen = codec::project(&self.schema, columns)?;
        let schema = Arc::new(self.schema.project(&chosen)?);
        let stored =
            |&column: &usize| self.projection.as_ref().map_or(column, |earlier| earlier[column]);
        Ok(Self { schema, projection: Some(chosen.iter().map(stored).collect()), ..self.clone() })
    }

    /// Starts a scan.
    pub fn batches(&self) -> Result<Box<dyn RecordBatchReader + Send>> {
        self.form.batches(self.projection.as_deref())
    }

    /// All the batches of one scan.
    pub fn collect(&self) -> Result<Vec<RecordBatch>> {
        Ok(self.batches()?.collect::<Result<_, _>>()?)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({} rows, {} columns)", self.rows, self.schema.fields().len())
    }
}
