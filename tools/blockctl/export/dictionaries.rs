//! An Arrow IPC file has one dictionary for a column, where a stored table may have one for each
//! batch. A first scan merges them, and the batches of the second are given keys into the result.

use std::{collections::HashMap, slice};

use arrow_array::{Array, ArrayRef, RecordBatch, UInt64Array, cast::AsArray, make_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_data::ArrayData;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use arrow_select::{concat::concat, take::take};
use blockd::{Error, Result, Table, types::Context};

/// For each column, the dictionaries in it, depth first.
pub struct Dictionaries(Vec<Vec<Dictionary>>);

struct Dictionary {
    /// The values of the batch before, which the next batch most often shares.
    latest: ArrayData,
    /// Present once two batches have differed.
    merged: Option<Merged>,
}

struct Merged {
    converter: RowConverter,
    positions: HashMap<Box<[u8]>, u64>,
    /// The distinct values, in the order of their positions.
    pieces: Vec<ArrayRef>,
    /// The position of each of the latest values.
    latest_positions: UInt64Array,
}

impl Dictionaries {
    pub fn gather(table: &Table) -> Result<Self> {
        let mut columns = Vec::from_iter(table.schema().fields().iter().map(|_| Vec::new()));
        for batch in table.batches()? {
            for (column, dictionaries) in batch?.columns().iter().zip(&mut columns) {
                let mut found = Vec::new();
                find_values(&column.to_data(), &mut found);
                for (at, values) in found.into_iter().enumerate() {
                    match dictionaries.get_mut(at) {
                        Some(dictionary) => Dictionary::advance(dictionary, values)?,
                        None => dictionaries.push(Dictionary { latest: values, merged: None }),
                    }
                }
            }
            if columns.iter().all(Vec::is_empty) {
                break;
            }
        }
        for merged in columns.iter_mut().flatten().filter_map(|of| of.merged.as_mut()) {
            merged.pieces = vec![concat(&Vec::from_iter(merged.pieces.iter().map(AsRef::as_ref)))?];
        }
        Ok(Self(columns))
    }

    pub fn apply(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let differs = |dictionary: &Dictionary| dictionary.merged.is_some();
        if !self.0.iter().flatten().any(differs) {
            return Ok(batch);
        }
        let (schema, mut columns, _) = batch.into_parts();
        for (at, dictionaries) in self.0.iter_mut().enumerate() {
            if dictionaries.iter().any(differs) {
                let data = rekey(columns[at].to_data(), &mut dictionaries.iter_mut());
                columns[at] =
                    make_array(data.context(|| format!("column {:?}", schema.field(at).name()))?);
            }
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}

fn find_values(data: &ArrayData, found: &mut Vec<ArrayData>) {
    match data.data_type() {
        DataType::Dictionary(..) => found.push(data.child_data()[0].clone()),
        _ => data.child_data().iter().for_each(|child| find_values(child, found)),
    }
}

fn rekey(data: ArrayData, dictionaries: &mut slice::IterMut<Dictionary>) -> Result<ArrayData> {
    if let DataType::Dictionary(..) = data.data_type() {
        return dictionaries.next().expect("every batch has the same types").rekey(data);
    }
    let children = data.child_data().iter().map(|child| rekey(child.clone(), dictionaries));
    let children = children.collect::<Result<_>>()?;
    Ok(data.into_builder().child_data(children).build()?)
}

impl Dictionary {
    fn advance(&mut self, values: ArrayData) -> Result<()> {
        if values.ptr_eq(&self.latest) || values == self.latest {
            return Ok(());
        }
        let merged = match &mut self.merged {
            Some(merged) => merged,
            none => none.insert(Merged::new(self.latest.clone())?),
        };
        self.latest = values.clone();
        merged.add(values)
    }

    fn rekey(&mut self, data: ArrayData) -> Result<ArrayData> {
        self.advance(data.child_data()[0].clone())?;
        let Some(merged) = &self.merged else { return Ok(data) };
        let array = make_array(data);
        let keys = array.as_any_dictionary().keys();
        let (positions, key_type) = (take(&merged.latest_positions, keys, None)?, keys.data_type());
        let checked = CastOptions { safe: false, ..Default::default() };
        let keys = cast_with_options(&positions, key_type, &checked).map_err(|_| {
            Error::invalid(format!(
                "an Arrow file has one dictionary for it, and its {} values are too many for \
                 {key_type} keys. Export it as .parquet, or as a stream with `blockctl get`.",
                merged.positions.len()
            ))
        })?;
        let rekeyed = keys.to_data().into_builder().data_type(array.data_type().clone());
        Ok(rekeyed.child_data(vec![merged.pieces[0].to_data()]).build()?)
    }
}

impl Merged {
    fn new(values: ArrayData) -> Result<Self> {
        let mut merged = Self {
            converter: RowConverter::new(vec![SortField::new(values.data_type().clone())])?,
            positions: HashMap::new(),
            pieces: Vec::new(),
            latest_positions: UInt64Array::new_null(0),
        };
        merged.add(values).map(|()| merged)
    }

    fn add(&mut self, values: ArrayData) -> Result<()> {
        let (values, mut unseen) = (make_array(values), Vec::new());
        let rows = self.converter.convert_columns(slice::from_ref(&values))?;
        let positions = rows.iter().enumerate().map(|(at, row)| {
            let next = self.positions.len() as u64;
            *self.positions.entry(row.data().into()).or_insert_with(|| {
                unseen.push(at as u64);
                next
            })
        });
        self.latest_positions = UInt64Array::from_iter_values(positions);
        if !unseen.is_empty() {
            self.pieces.push(take(&values, &UInt64Array::from(unseen), None)?);
        }
        Ok(())
    }
}
