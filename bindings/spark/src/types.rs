//! Arrow's types, as the nearest ones that Spark has.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::IntervalMonthDayNano;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_ipc::{reader::StreamReader, writer::StreamWriter};
use arrow_schema::{
    DECIMAL128_MAX_PRECISION, DataType, FieldRef, IntervalUnit, Schema, SchemaRef, TimeUnit,
};
use blockd::{Error, Result, types::Context};

/// Spark's mark on a timestamp of its own that has more than six digits.
const NANOSECONDS: &str = "SPARK::timestampNanos::precision";

pub fn read_schema(message: &[u8]) -> Result<SchemaRef> {
    Ok(StreamReader::try_new(message, None)?.schema())
}

pub fn write_schema(schema: &Schema) -> Result<Vec<u8>> {
    Ok(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?)
}

pub fn for_spark(schema: &Schema) -> Result<Schema> {
    let column = |field: &FieldRef| {
        nearest_field(field).context(|| format!("Spark cannot read the column {:?}", field.name()))
    };
    let fields = schema.fields().iter().map(column).collect::<Result<Vec<_>>>()?;
    Ok(Schema::new_with_metadata(fields, schema.metadata().clone()))
}

fn nearest_field(field: &FieldRef) -> Result<FieldRef> {
    if field.metadata().contains_key(NANOSECONDS) {
        return Ok(field.clone());
    }
    Ok(Arc::new(field.as_ref().clone().with_data_type(nearest(field.data_type())?)))
}

fn nearest(data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match data_type {
        UInt8 => Int16,
        UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        &(Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale)) => {
            let zeros = scale.min(0).unsigned_abs();
            Decimal128(digits.saturating_add(zeros).min(DECIMAL128_MAX_PRECISION), scale.max(0))
        }
        LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Time32(_) | Time64(_) => Time64(TimeUnit::Nanosecond),
        Timestamp(_, zone) => Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into())),
        Duration(_) => Duration(TimeUnit::Microsecond),
        Dictionary(_, values) => nearest(values)?,
        RunEndEncoded(_, values) => nearest(values.data_type())?,
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _) => List(nearest_field(item)?),
        Map(entries, sorted) => Map(nearest_field(entries)?, *sorted),
        Struct(fields) => Struct(fields.iter().map(nearest_field).collect::<Result<_>>()?),
        Union(..) | Decimal256(..) | Interval(IntervalUnit::DayTime) => {
            return Err(Error::invalid(format!(
                "it has no type like {data_type}. Cast it, or leave it out."
            )));
        }
        same => same.clone(),
    })
}

/// Spark's times are in microseconds, and a cast to those would drop the rest without a word.
pub fn cast_exactly(column: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let needs_cast = !column.data_type().equals_datatype(to);
    if has_nanoseconds(&column.to_data(), needs_cast) {
        return Err(Error::invalid(
            "it has times that are finer than a microsecond. Round them first.",
        ));
    }
    if !needs_cast {
        return Ok(column);
    }
    Ok(cast_with_options(&column, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// Spark drops those of an interval itself, with no cast.
fn has_nanoseconds(data: &arrow_data::ArrayData, is_cast: bool) -> bool {
    let any = |nanoseconds: &dyn Fn(usize) -> i64| {
        (0..data.len()).any(|row| nanoseconds(row) % 1000 != 0 && data.is_valid(row))
    };
    match data.data_type() {
        DataType::Timestamp(TimeUnit::Nanosecond, _) | DataType::Duration(TimeUnit::Nanosecond) => {
            let values = data.buffer::<i64>(0);
            is_cast && any(&|row| values[row])
        }
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            let values = data.buffer::<IntervalMonthDayNano>(0);
            any(&|row| values[row].nanoseconds)
        }
        _ => data.child_data().iter().any(|child| has_nanoseconds(child, is_cast)),
    }
}
