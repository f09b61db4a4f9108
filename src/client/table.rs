//! One version of a table.

use std::{fmt, sync::Arc};

use arrow_array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow_buffer::Buffer;
use arrow_schema::{Schema, SchemaRef};

use super::{Dataset, View, on_disk::Witness};
use crate::{
    checkpoint::Checkpoint,
    codec::{self, ReadAt, TableDecoder, flat, note},
    types::Result,
};

type Batches = Box<dyn RecordBatchReader + Send>;

/// One version of a table, which can be scanned any number of times. Clones are cheap.
///
/// At the deserialized and off-heap levels its batches are the store's own memory. Otherwise each
/// scan decodes only the selected columns, in bounded memory.
#[derive(Clone)]
pub struct Table {
    form: Form,
    /// Of the selected columns, with the note.
    stored_schema: SchemaRef,
    rows: u64,
    projection: Option<Vec<usize>>,
}

#[derive(Clone)]
enum Form {
    Flat(Buffer),
    Packed(TableDecoder, Witness),
    Checkpoint(Checkpoint, Vec<usize>),
    /// With how often it had been redone when its schema was found.
    Dataset(Dataset, u64),
    Loaded(Arc<[RecordBatch]>),
}

impl Table {
    /// A table of batches, which must all have the schema's columns.
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Result<Self> {
        batches.iter().try_for_each(|batch| codec::schema::check_batch(&schema, batch))?;
        Ok(Self::loaded(note::replace(&schema, None), batches))
    }

    /// A copy of some batches, which shares no memory with them.
    pub fn copy_of(batches: impl RecordBatchReader) -> Result<Self> {
        Self::flat(View::of_table(batches)?.into_buffer(), 0)?.load()
    }

    /// A table over its flat form.
    ///
    /// # Safety
    ///
    /// `stream` must be what a [`flat::Encoder`] wrote, unchanged.
    pub unsafe fn from_flat(stream: Buffer) -> Result<Self> {
        // SAFETY: the caller's promise.
        let batches = unsafe { flat::read(stream, None)? };
        Ok(Self::loaded(batches.schema(), batches.collect::<Result<_, _>>()?))
    }

    /// The table in a checkpoint, or some of its partitions. It is read when it is scanned.
    pub fn from_checkpoint(checkpoint: Checkpoint, partitions: Option<Vec<usize>>) -> Result<Self> {
        let partitions = partitions.unwrap_or_else(|| (0..checkpoint.partitions()).collect());
        let schema = checkpoint.batches_of(partitions.clone(), None)?.schema();
        let rows = checkpoint.rows_in(&partitions);
        Ok(Self::of(Form::Checkpoint(checkpoint, partitions), schema, rows))
    }

    /// `stream` must have come from the store as a table, and not been written to since.
    pub(super) fn flat(stream: Buffer, rows: u64) -> Result<Self> {
        Ok(Self::of(Form::Flat(stream.clone()), read_stored(stream, None)?.schema(), rows))
    }

    pub(super) fn packed(source: Arc<dyn ReadAt>, witness: Witness) -> Result<Self> {
        let decoder = TableDecoder::open(source).map_err(|error| witness.report(error))?;
        let (schema, rows) = (decoder.schema(), decoder.rows());
        Ok(Self::of(Form::Packed(decoder, witness), schema, rows))
    }

    pub(super) fn of_dataset(dataset: Dataset) -> Result<Self> {
        let (schema, rows, redone) = dataset.survey()?;
        Ok(Self::of(Form::Dataset(dataset, redone), schema, rows))
    }

    pub(super) fn without_columns(rows: u64) -> Self {
        let options = RecordBatchOptions::new().with_row_count(Some(rows as usize));
        let batch =
            RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options);
        batch.expect("it has no column to be wrong").into()
    }

    /// The rows of them all, with the schema that suits them all.
    pub(super) fn concat(tables: &[Self]) -> Result<Self> {
        let schemas: Vec<_> = tables.iter().map(Self::schema).collect();
        let schema = codec::unify(schemas.iter().zip(tables.iter().map(Self::rows)))?;
        let mut batches = Vec::with_capacity(tables.len());
        for table in tables.iter().filter(|table| table.rows > 0) {
            for batch in table.batches()? {
                batches.push(codec::conform(&batch?, &schema)?);
            }
        }
        Ok(Self::loaded(schema, batches))
    }

    pub(super) fn into_loaded(self) -> Result<Self> {
        if matches!(self.form, Form::Loaded(_)) { Ok(self) } else { self.load() }
    }

    pub(super) fn loaded(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        Self::of(Form::Loaded(batches.into()), schema, rows)
    }

    fn of(form: Form, stored_schema: SchemaRef, rows: u64) -> Self {
        Self { form, stored_schema, rows, projection: None }
    }

    /// The schema of its batches.
    pub fn schema(&self) -> SchemaRef {
        note::replace(&self.stored_schema, None)
    }

    /// What it was put with by [`Source::with_note`](super::Source::with_note).
    pub fn note(&self) -> Option<&str> {
        note::get(&self.stored_schema)
    }

    /// How many rows there are.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The same table with only these columns, in this order.
    pub fn select(&self, columns: &[impl AsRef<str>]) -> Result<Self> {
        self.project(&codec::project(&self.stored_schema, columns)?)
    }

    /// The same table with only the columns at these places.
    pub fn project(&self, chosen: &[usize]) -> Result<Self> {
        let stored_schema = Arc::new(self.stored_schema.project(chosen)?);
        let stored =
            |&column: &usize| self.projection.as_ref().map_or(column, |earlier| earlier[column]);
        Ok(Self {
            stored_schema,
            projection: Some(chosen.iter().map(stored).collect()),
            ..self.clone()
        })
    }

    /// The Arrow IPC stream in the store's memory, if that is exactly this table.
    pub fn as_flat(&self) -> Option<&[u8]> {
        let Form::Flat(stream) = &self.form else { return None };
        (self.projection.is_none() && self.note().is_none()).then_some(stream)
    }

    /// Starts a scan.
    pub fn batches(&self) -> Result<Batches> {
        let mut batches = self.stored_batches()?;
        if self.note().is_none() {
            return Ok(batches);
        }
        let schema = self.schema();
        Ok(codec::batch_reader(schema.clone(), move || {
            let Some((_, columns, rows)) = batches.next().transpose()?.map(RecordBatch::into_parts)
            else {
                return Ok(None);
            };
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            Ok(Some(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?))
        }))
    }

    /// All the batches of one scan.
    pub fn collect(&self) -> Result<Vec<RecordBatch>> {
        Ok(self.batches()?.collect::<Result<_, _>>()?)
    }

    /// The same table, decoded once for all its scans, which then cannot fail.
    pub fn load(&self) -> Result<Self> {
        Ok(Self::loaded(
            self.stored_schema.clone(),
            self.stored_batches()?.collect::<Result<_, _>>()?,
        ))
    }

    /// A scan whose schema has the note, for making another copy.
    pub(super) fn stored_batches(&self) -> Result<Batches> {
        let (schema, projection) = (self.stored_schema.clone(), self.projection.as_deref());
        match &self.form {
            Form::Flat(stream) => read_stored(stream.clone(), projection),
            Form::Checkpoint(checkpoint, partitions) => {
                checkpoint.batches_of(partitions.clone(), projection)
            }
            Form::Dataset(dataset, redone) => {
                Ok(dataset.scan(schema, self.projection.clone(), *redone))
            }
            Form::Packed(decoder, witness) => {
                let (mut batches, witness) = (decoder.batches(projection)?, witness.clone());
                let mut next = move || batches.next().transpose();
                Ok(codec::batch_reader(schema, move || {
                    next().map_err(|error| witness.report(error.into()))
                }))
            }
            Form::Loaded(batches) => {
                let project = |batch: &RecordBatch| {
                    projection.map_or(Ok(batch.clone()), |columns| batch.project(columns))
                };
                let mut batches =
                    batches.iter().map(project).collect::<Result<Vec<_>, _>>()?.into_iter();
                Ok(codec::batch_reader(schema, move || Ok(batches.next())))
            }
        }
    }
}

fn read_stored(stream: Buffer, projection: Option<&[usize]>) -> Result<Batches> {
    // SAFETY: a client stores a flat table only from `flat::Encoder`, a view never changes, and
    // the daemon checks whatever has been through a file.
    unsafe { flat::read(stream, projection) }
}

impl From<RecordBatch> for Table {
    fn from(batch: RecordBatch) -> Self {
        Self::loaded(note::replace(batch.schema_ref(), None), vec![batch])
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({} rows, {} columns)", self.rows, self.stored_schema.fields().len())
    }
}
