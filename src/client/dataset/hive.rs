//! Columns that are kept in the names of directories, as in `year=2024/`.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow_schema::{DataType, Field, Schema};
use percent_encoding::percent_decode_str;

use crate::{client::Table, types::Result};

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A column that has one value for a whole file.
pub struct Constant {
    pub field: Field,
    value: Option<String>,
}

/// The columns of each file, given its path below the directory that was asked for.
pub fn constants(files: &[PathBuf]) -> Vec<Vec<Constant>> {
    let pairs: Vec<_> = files.iter().map(|file| pairs(file)).collect();
    // `007` is text, since a number would not give it back.
    let is_text = |text: &String| !text.parse::<i64>().is_ok_and(|n| n.to_string() == *text);
    let texts = pairs.iter().flatten().filter(|(_, value)| value.as_ref().is_some_and(is_text));
    let texts: HashSet<_> = texts.map(|(name, _)| name).collect();
    let constant = |(name, value): &(String, Option<String>)| {
        let data_type = if texts.contains(name) { DataType::Utf8 } else { DataType::Int64 };
        Constant { field: Field::new(name, data_type, true), value: value.clone() }
    };
    pairs.iter().map(|pairs| pairs.iter().map(constant).collect()).collect()
}

fn pairs(file: &Path) -> Vec<(String, Option<String>)> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let directories = file.parent().into_iter().flatten();
    (directories.filter_map(|name| name.to_str()?.split_once('=')))
        .map(|(name, value)| (decode(name), (value != NULL).then(|| decode(value))))
        .collect()
}

/// The batches, with the constants as their last columns.
pub fn append(schema: &Schema, batches: &[RecordBatch], constants: &[Constant]) -> Result<Table> {
    let added = constants.iter().map(|constant| Arc::new(constant.field.clone()));
    let schema =
        Arc::new(Schema::new(Vec::from_iter(schema.fields().iter().cloned().chain(added))));
    let widen = |batch: &RecordBatch| {
        let added = constants.iter().map(|constant| constant.repeat(batch.num_rows()));
        let columns = batch.columns().iter().cloned().chain(added).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(schema.clone(), columns, &options)
    };
    Table::new(schema.clone(), batches.iter().map(widen).collect::<Result<_, _>>()?)
}

impl Constant {
    fn repeat(&self, rows: usize) -> ArrayRef {
        let text = self.value.as_deref();
        if self.field.data_type().is_integer() {
            let number = text.and_then(|text| text.parse().ok());
            return Arc::new(Int64Array::from_iter(std::iter::repeat_n(number, rows)));
        }
        Arc::new(StringArray::from_iter(std::iter::repeat_n(text, rows)))
    }
}
