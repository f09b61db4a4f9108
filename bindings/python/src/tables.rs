//! The Arrow PyCapsule interface, in both directions.

use std::{collections::HashMap, ffi::CStr};

use arrow_array::{
    Array, ArrowPrimitiveType, PrimitiveArray, RecordBatch, RecordBatchIterator, RecordBatchReader,
    downcast_primitive_array,
    ffi::FFI_ArrowSchema,
    ffi_stream::{FFI_ArrowArrayStream, RecordBatchStreamReader},
};
use arrow_schema::{SchemaRef, extension::EXTENSION_TYPE_NAME_KEY};
use blockd::{Source, codec, types::Context};
use pyo3::{prelude::*, types::PyCapsule};

use crate::{
    buffers::View,
    errors::{detached, to_python},
};

const STREAM: &CStr = c"arrow_array_stream";

/// One version of a table. DuckDB, Polars and PyArrow can scan it any number of times.
#[pyclass(frozen, module = "blockd")]
pub struct Table(pub blockd::Table);

#[pymethods]
impl Table {
    /// How many rows there are.
    #[getter]
    fn num_rows(&self) -> u64 {
        self.0.rows()
    }

    /// The names of the columns.
    #[getter]
    fn column_names(&self) -> Vec<String> {
        self.0.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// The same table with only these columns, in this order.
    fn select(&self, py: Python, columns: Vec<String>) -> PyResult<Self> {
        self.0.select(&columns).map(Self).map_err(|error| to_python(py, error))
    }

    #[getter]
    fn _note(&self) -> Option<&str> {
        self.0.note()
    }

    fn _load(&self, py: Python) -> PyResult<Self> {
        detached(py, || self.0.load()).map(Self)
    }

    /// The address and the length of its Arrow IPC stream, if it has one.
    fn _flat(&self) -> Option<(usize, usize)> {
        self.0.as_flat().map(|stream| (stream.as_ptr().expose_provenance(), stream.len()))
    }

    /// For each column that NumPy can use as it lies, its address and the size of an item. They
    /// last as long as this table, which must be loaded.
    fn _numbers(&self, py: Python) -> PyResult<HashMap<String, (usize, usize)>> {
        detached(py, || {
            let [batch] = &self.0.collect()?[..] else { return Ok(HashMap::new()) };
            let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
            let columns = names.zip(batch.columns());
            Ok(columns.filter_map(|(name, column)| Some((name, numbers(column)?))).collect())
        })
    }

    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The interface lets a producer leave the casting to its consumer.
        drop(requested_schema);
        let batches = self.0.batches().map_err(|error| to_python(py, error))?;
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(batches), STREAM)
    }

    fn __arrow_c_schema__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        let schema = FFI_ArrowSchema::try_from(&*self.0.schema())
            .map_err(|error| to_python(py, error.into()))?;
        PyCapsule::new_with_value(py, schema, c"arrow_schema")
    }

    fn __len__(&self) -> usize {
        self.0.rows() as usize
    }

    fn __repr__(&self) -> String {
        format!("<blockd.{:?}>", self.0)
    }
}

/// NumPy has no nulls, so it needs a NaN under each.
fn numbers(column: &dyn Array) -> Option<(usize, usize)> {
    fn place<T: ArrowPrimitiveType>(array: &PrimitiveArray<T>) -> Option<(usize, usize)> {
        let is_nan = |row| array.value(row).partial_cmp(&array.value(row)).is_none();
        let is_exact = array.nulls().is_none_or(|nulls| (!nulls.inner()).set_indices().all(is_nan));
        is_exact.then(|| (array.values().as_ptr().expose_provenance(), size_of::<T::Native>()))
    }
    downcast_primitive_array!(column => place(column), _ => None)
}

/// A table on its way in, which has yet to be read or validated.
pub struct Incoming {
    stream: FFI_ArrowArrayStream,
    note: Option<String>,
    is_in_memory: bool,
}

impl Incoming {
    /// Takes the tuple that `encode_table` makes.
    pub fn new(encoded: &Bound<PyAny>) -> PyResult<Self> {
        let (_, table, note, is_in_memory): (Bound<PyAny>, Bound<PyAny>, _, _) =
            encoded.extract()?;
        let capsule = table.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
        let pointer = capsule.pointer_checked(Some(STREAM))?.cast().as_ptr();
        // SAFETY: a capsule of this name holds a stream, which its consumer moves out.
        Ok(Self { stream: unsafe { FFI_ArrowArrayStream::from_raw(pointer) }, note, is_in_memory })
    }

    fn open(mut stream: FFI_ArrowArrayStream) -> blockd::Result<RecordBatchStreamReader> {
        let mut schema = FFI_ArrowSchema::empty();
        // Any failure is met again below, and worded there.
        if let (Some(get_schema), Some(_)) = (stream.get_schema(), stream.release())
            // SAFETY: the stream has not been released, and `schema` is its to fill.
            && unsafe { get_schema(&raw mut stream, &raw mut schema) } == 0
            && let Some(column) = schema.children().find(|column| loses_extension(column))
        {
            return Err(blockd::Error::invalid(format!(
                "the column {:?} has a dictionary of an extension type, and would come back \
                 without that type. Decode the dictionary first.",
                column.name().unwrap_or_default()
            )));
        }
        RecordBatchStreamReader::try_new(stream)
            .context(|| "cannot read the Arrow stream as a table")
    }

    /// The batches, with the note in their schema.
    pub fn into_reader(self) -> blockd::Result<impl RecordBatchReader> {
        let reader = Self::open(self.stream)?;
        let schema = codec::note::replace(&reader.schema(), self.note.as_deref());
        Ok(validated(schema, reader))
    }

    /// The batches, which have yet to be validated.
    pub fn into_batches(self) -> blockd::Result<(SchemaRef, Vec<RecordBatch>)> {
        let reader = Self::open(self.stream)?;
        Ok((reader.schema(), reader.collect::<Result<_, _>>()?))
    }

    pub fn into_source(mut self) -> blockd::Result<Source<'static>> {
        let note = self.note.take();
        let source = if self.is_in_memory {
            let (schema, batches) = self.into_batches()?;
            codec::validate(&batches)?;
            Source::table(schema, batches)
        } else {
            Source::stream(self.into_reader()?)
        };
        Ok(source.with_note(note.as_deref()))
    }
}

/// arrow-rs has no place for the metadata of a dictionary's values.
fn loses_extension(column: &FFI_ArrowSchema) -> bool {
    let mut unseen = vec![column];
    while let Some(field) = unseen.pop() {
        let metadata = field.dictionary().and_then(|values| values.metadata().ok());
        if metadata.is_some_and(|metadata| metadata.contains_key(EXTENSION_TYPE_NAME_KEY)) {
            return true;
        }
        unseen.extend(field.children().chain(field.dictionary()));
    }
    false
}

fn validated(schema: SchemaRef, reader: RecordBatchStreamReader) -> impl RecordBatchReader {
    let validate =
        |batch: RecordBatch| Ok(codec::validate(std::slice::from_ref(&batch)).map(|()| batch)?);
    RecordBatchIterator::new(reader.map(move |batch| batch.and_then(validate)), schema)
}

/// A table as the bytes of an Arrow IPC stream, to go inside a pickle.
#[pyfunction]
pub fn flatten(py: Python, encoded: &Bound<PyAny>) -> PyResult<View> {
    let incoming = Incoming::new(encoded)?;
    detached(py, || blockd::View::of_table(incoming.into_reader()?)).map(View::from)
}
