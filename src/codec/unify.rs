//! One schema for partitions that were made apart.
//!
//! Libraries infer types from values, so partitions of one table differ in small ways: a column
//! with only nulls has no type, and a narrow integer here is a wide one there. Only differences
//! that a cast can bridge without changing a value are accepted.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_cast::{CastOptions, cast, cast_with_options};
use arrow_schema::{DECIMAL128_MAX_PRECISION, DataType, FieldRef, Fields, Schema, SchemaRef};

use crate::types::{Context, Error, Result};

/// The schema that suits every partition, given each one's schema and its number of rows. An empty
/// partition has no say, unless all are empty.
pub fn unify<'a>(partitions: impl Iterator<Item = (&'a SchemaRef, u64)>) -> Result<SchemaRef> {
    let (mut common, mut empty) = (None::<SchemaRef>, None::<&SchemaRef>);
    for (number, (schema, rows)) in partitions.enumerate() {
        match &common {
            _ if rows == 0 => empty = empty.filter(|e| !e.fields().is_empty()).or(Some(schema)),
            None => common = Some(schema.clone()),
            Some(earlier) if earlier.fields() == schema.fields() => {}
            Some(earlier) => {
                let fields = merge_fields(earlier.fields(), schema.fields()).map_err(|why| {
                    Error::invalid(format!(
                        "partition {number} does not fit those before it: {why}. Make the function \
                         give the same columns and types for every partition."
                    ))
                })?;
                let schema = Schema::new_with_metadata(fields, earlier.metadata().clone());
                common = Some(Arc::new(schema));
            }
        }
    }
    common.or(empty.cloned()).ok_or_else(|| Error::invalid("there must be at least one partition"))
}

fn merge_fields(earlier: &Fields, later: &Fields) -> Result<Fields, String> {
    let names = |fields: &Fields| fields.iter().map(|f| f.name().clone()).collect::<Vec<_>>();
    if names(earlier) != names(later) {
        return Err(format!("it has the columns {:?}, not {:?}", names(later), names(earlier)));
    }
    let merge = |(earlier, later): (&FieldRef, &FieldRef)| {
        merge_field(earlier, later).ok_or_else(|| {
            let (found, expected) = (later.data_type(), earlier.data_type());
            format!("its column {:?} is {found}, not {expected}", later.name())
        })
    };
    earlier.iter().zip(later).map(merge).collect()
}

fn merge_field(earlier: &FieldRef, later: &FieldRef) -> Option<FieldRef> {
    use DataType::*;
    let data_type = match (earlier.data_type(), later.data_type()) {
        (a, b) if a == b => a.clone(),
        (Null, _) => return Some(Arc::new(later.as_ref().clone().with_nullable(true))),
        (_, Null) => return Some(Arc::new(earlier.as_ref().clone().with_nullable(true))),
        (Utf8 | LargeUtf8 | Utf8View, Utf8 | LargeUtf8 | Utf8View) => LargeUtf8,
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => LargeBinary,
        (List(a), List(b)) => List(merge_field(a, b)?),
        (List(a) | LargeList(a), List(b) | LargeList(b)) => LargeList(merge_field(a, b)?),
        (Struct(a), Struct(b)) => Struct(merge_fields(a, b).ok()?),
        (Dictionary(a, values), Dictionary(b, others)) if values == others => {
            Dictionary(Box::new(wider(a, b)?), values.clone())
        }
        // pandas makes floats of the integers in just those partitions that have a null.
        (whole, Float64) | (Float64, whole) if whole.is_integer() => Float64,
        (&Decimal128(a, a_scale), &Decimal128(b, b_scale)) => {
            let before_point = |digits: u8, scale: i8| i16::from(digits) - i16::from(scale);
            let scale = a_scale.max(b_scale);
            let digits = before_point(a, a_scale).max(before_point(b, b_scale)) + i16::from(scale);
            Decimal128(u8::try_from(digits).ok().filter(|&n| n <= DECIMAL128_MAX_PRECISION)?, scale)
        }
        (a, b) => wider(a, b)?,
    };
    let nullable = earlier.is_nullable() || later.is_nullable();
    Some(Arc::new(earlier.as_ref().clone().with_data_type(data_type).with_nullable(nullable)))
}

fn wider(a: &DataType, b: &DataType) -> Option<DataType> {
    let families =
        [DataType::is_signed_integer, DataType::is_unsigned_integer, DataType::is_floating];
    let widest = if a.primitive_width() < b.primitive_width() { b } else { a };
    families.iter().any(|is_member| is_member(a) && is_member(b)).then(|| widest.clone())
}

fn cast_exactly(column: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if is_rounded(column, to)? {
        return Err(Error::invalid(
            "it has floats in one partition, and in another integers that a float cannot hold. \
             Make the function give one type.",
        ));
    }
    Ok(cast_with_options(column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Whether the cast would change one of its integers.
fn is_rounded(column: &ArrayRef, to: &DataType) -> Result<bool> {
    let children = match to {
        DataType::Float64 if column.data_type().is_integer() => {
            let whole = DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0);
            return Ok(*cast(&cast(column, to)?, &whole)? != *cast(column, &whole)?);
        }
        DataType::List(item) | DataType::LargeList(item) => std::slice::from_ref(item),
        DataType::Struct(fields) => fields,
        _ => return Ok(false),
    };
    for (child, field) in column.to_data().child_data().iter().zip(children) {
        if is_rounded(&make_array(child.clone()), field.data_type())? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The batch with a schema that [`unify`] gave for it.
pub fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    if batch.num_rows() == 0 && batch.schema_ref().fields() != schema.fields() {
        return Ok(RecordBatch::new_empty(schema.clone()));
    }
    let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
        if column.data_type() == field.data_type() {
            return Ok(column.clone());
        }
        cast_exactly(column, field.data_type())
            .context(|| format!("cannot give the column {:?} its common type", field.name()))
    });
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}
