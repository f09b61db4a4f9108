//! Schemas: their limits, their stored form, and choosing columns from them.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_ipc::{
    convert::try_fb_to_schema,
    root_as_message_with_opts,
    writer::{DictionaryTracker, IpcDataGenerator, IpcWriteOptions},
};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit::*};
use flatbuffers::VerifierOptions;
use foldhash::HashMap;

use crate::types::{Context, Error, Result, text::nearest};

/// How deep a column's type may nest. Arrow's IPC readers give up a little beyond this.
pub const MAX_SCHEMA_DEPTH: usize = 56;

/// The most columns, nested fields and metadata entries in a schema, all counted together.
pub const MAX_SCHEMA_FIELDS: usize = 200_000;

/// Many offsets in a flatbuffer may lead to one field or string, and each becomes a copy, so a few
/// kilobytes could stand for gigabytes. This bounds the bytes visited for each that is stored.
const MAX_EXPANSION: usize = 8;

/// The most column names that an error lists.
const MAX_NAMES_SHOWN: usize = 20;

/// The indices of `columns` in `schema`, in the order given.
///
/// A name that no column has, or that several have, is [`Invalid`](crate::ErrorKind::Invalid).
pub fn project(schema: &Schema, columns: &[impl AsRef<str>]) -> Result<Vec<usize>> {
    let mut places: HashMap<_, _> = columns.iter().map(|name| (name.as_ref(), vec![])).collect();
    for (index, field) in schema.fields().iter().enumerate() {
        places.entry(field.name()).and_modify(|places| places.push(index));
    }
    let find = |name: &str| match places[name][..] {
        [index] => Ok(index),
        [first, second, ..] => Err(Error::invalid(format!(
            "the name {name:?} is ambiguous: columns {first} and {second} both have it. \
             Read all the columns, and choose by position."
        ))),
        [] => Err(unknown_column(schema, name)),
    };
    columns.iter().map(|name| find(name.as_ref())).collect()
}

fn unknown_column(schema: &Schema, name: &str) -> Error {
    let names = || schema.fields().iter().map(|field| field.name());
    let hint = nearest(name, names()).map_or(String::new(), |it| format!(" Did you mean {it:?}?"));
    let shown: Vec<_> = names().take(MAX_NAMES_SHOWN).collect();
    let more = match schema.fields().len() - shown.len() {
        0 => String::new(),
        hidden => format!(" and {hidden} more"),
    };
    Error::invalid(format!("there is no column {name:?}.{hint} The columns are {shown:?}{more}."))
}

/// The schema of what a read with `projection` yields.
pub fn projected(schema: &SchemaRef, projection: Option<&[usize]>) -> Result<SchemaRef> {
    let Some(projection) = projection else { return Ok(schema.clone()) };
    let count = schema.fields().len();
    match projection.iter().find(|&&index| index >= count) {
        Some(index) => Err(Error::invalid(format!(
            "there is no column {index}: the table has {count} columns"
        ))),
        None => Ok(Arc::new(schema.project(projection)?)),
    }
}

/// The fields of a type's children, in Arrow's order. A dictionary's values are not a field.
pub fn children(data_type: &DataType) -> Vec<&FieldRef> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => vec![item],
        FixedSizeList(item, _) | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(run_ends, values) => vec![run_ends, values],
        _ => Vec::new(),
    }
}

/// Whether `test` holds for a type, or for one nested in it outside any dictionary.
pub fn contains(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    test(data_type) || children(data_type).iter().any(|child| contains(child.data_type(), test))
}

/// Refuses a schema that could be written but not read back.
pub fn check(schema: &Schema) -> Result<()> {
    check_limits(schema)?;
    // Arrow's writer takes types that its reader refuses.
    parse(&to_bytes(schema)).map(drop).map_err(|error| {
        Error::invalid(format!("the Arrow format cannot hold the schema: {error}"))
    })
}

fn check_limits(schema: &Schema) -> Result<()> {
    let mut count = schema.metadata().len();
    for field in schema.fields() {
        count += check_field(field, 1)
            .context(|| format!("cannot store the column {:?}", field.name()))?;
    }
    if count > MAX_SCHEMA_FIELDS {
        return Err(Error::invalid(format!(
            "the schema has {count} fields and metadata entries, and the limit is \
             {MAX_SCHEMA_FIELDS}. Split the table, or gather columns into a list."
        )));
    }
    Ok(())
}

/// Returns how much of [`MAX_SCHEMA_FIELDS`] the field takes.
fn check_field(field: &Field, depth: usize) -> Result<usize> {
    if depth > MAX_SCHEMA_DEPTH {
        return Err(Error::invalid(format!(
            "its type nests more than {MAX_SCHEMA_DEPTH} levels deep. Flatten it."
        )));
    }
    let data_type = match field.data_type() {
        DataType::Dictionary(keys, values) if keys.is_dictionary_key_type() => values,
        other => other,
    };
    let well_formed = match data_type {
        DataType::Dictionary(..) => false,
        DataType::FixedSizeBinary(size) | DataType::FixedSizeList(_, size) => *size >= 0,
        DataType::Time32(unit) => matches!(unit, Second | Millisecond),
        DataType::Time64(unit) => matches!(unit, Microsecond | Nanosecond),
        DataType::Map(entries, _) => {
            matches!(entries.data_type(), DataType::Struct(fields) if fields.len() == 2)
        }
        DataType::RunEndEncoded(run_ends, _) => run_ends.data_type().is_run_ends_type(),
        _ => true,
    };
    if !well_formed {
        return Err(Error::invalid(format!(
            "the Arrow format has no type {}. Cast it to another.",
            field.data_type()
        )));
    }
    let own = 1 + field.metadata().len();
    children(data_type).iter().try_fold(own, |sum, child| Ok(sum + check_field(child, depth + 1)?))
}

/// Refuses a batch whose columns are not those of `schema`. The schema's own metadata may differ,
/// since many producers leave it off their batches.
pub fn check_batch(schema: &Schema, batch: &RecordBatch) -> Result<()> {
    let (expected, found) = (schema.fields(), batch.schema_ref().fields());
    if expected == found {
        return Ok(());
    }
    let difference = match expected.iter().zip(found).find(|(expected, found)| expected != found) {
        Some((expected, found)) => format!("it has {found} where the table has {expected}"),
        None => format!("it has {} columns and the table has {}", found.len(), expected.len()),
    };
    Err(Error::invalid(format!(
        "a batch does not match the table's schema: {difference}. Cast the batches to one schema."
    )))
}

/// The schema as an Arrow IPC `Message`.
pub fn to_bytes(schema: &Schema) -> Vec<u8> {
    let (mut tracker, options) = (DictionaryTracker::new(false), IpcWriteOptions::default());
    IpcDataGenerator::default()
        .schema_to_bytes_with_dictionary_tracker(schema, &mut tracker, &options)
        .ipc_message
}

/// The inverse of [`to_bytes`].
pub fn from_bytes(bytes: &[u8]) -> Result<SchemaRef> {
    parse(bytes)
        .and_then(|schema| check_limits(&schema).map(|()| Arc::new(schema)))
        .map_err(|error| Error::corrupt(format!("the schema is malformed: {error}")))
}

fn parse(bytes: &[u8]) -> Result<Schema> {
    let limits =
        VerifierOptions { max_apparent_size: MAX_EXPANSION * bytes.len(), ..Default::default() };
    let message = root_as_message_with_opts(&limits, bytes).map_err(|error| {
        // The lines after the first trace the path to the fault.
        Error::invalid(error.to_string().lines().next().unwrap_or_default())
    })?;
    let schema = message.header_as_schema().ok_or_else(|| Error::invalid("it is another message"));
    Ok(try_fb_to_schema(schema?)?)
}
