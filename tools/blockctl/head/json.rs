//! Rows as JSON. It is built as text, which keeps the order of the columns and every digit.

use arrow_array::{Array, ArrayRef, RecordBatch, cast::AsArray};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Fields};
use blockd::Result;

/// An array with an object on each line.
pub fn rows(batches: &[RecordBatch]) -> Result<String> {
    let objects = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(|row| object(batch.schema_ref().fields(), batch.columns(), row))
    });
    let lines = objects.map(|object| Ok(format!("\n  {}", object?)));
    Ok(format!("[{}\n]", join(lines)?))
}

fn object(fields: &Fields, columns: &[ArrayRef], row: usize) -> Result<String> {
    let members = (fields.iter().zip(columns))
        .map(|(field, column)| Ok(format!("{}:{}", string(field.name()), value(column, row)?)));
    Ok(format!("{{{}}}", join(members)?))
}

fn list(items: &dyn Array) -> Result<String> {
    Ok(format!("[{}]", join((0..items.len()).map(|item| value(items, item)))?))
}

fn value(array: &dyn Array, row: usize) -> Result<String> {
    use DataType::*;
    if array.is_null(row) {
        return Ok("null".into());
    }
    match array.data_type() {
        Null => Ok("null".into()),
        Struct(fields) => object(fields, array.as_struct().columns(), row),
        List(_) => list(&array.as_list::<i32>().value(row)),
        LargeList(_) => list(&array.as_list::<i64>().value(row)),
        ListView(_) => list(&array.as_list_view::<i32>().value(row)),
        LargeListView(_) => list(&array.as_list_view::<i64>().value(row)),
        FixedSizeList(..) => list(&array.as_fixed_size_list().value(row)),
        Map(..) => list(&array.as_map().value(row)),
        Union(..) => value(&array.as_union().value(row), 0),
        Dictionary(..) => {
            let one = array.slice(row, 1);
            let dictionary = one.as_any_dictionary();
            value(dictionary.values(), dictionary.normalized_keys()[0])
        }
        RunEndEncoded(_, values) => {
            value(&arrow_cast::cast(&array.slice(row, 1), values.data_type())?, 0)
        }
        scalar => {
            let text = array_value_to_string(array, row).unwrap_or_else(|why| why.to_string());
            // JSON has no NaN and no infinity.
            let is_number = scalar.is_numeric() && text.parse::<serde_json::Number>().is_ok();
            Ok(if is_number || *scalar == Boolean { text } else { string(&text) })
        }
    }
}

fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn join(parts: impl Iterator<Item = Result<String>>) -> Result<String> {
    Ok(parts.collect::<Result<Vec<_>>>()?.join(","))
}
