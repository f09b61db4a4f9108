//! Numbers the distinct keys, in the order that they first appear.

use std::{hash::BuildHasher, sync::Arc};

use arrow_array::{
    Array, ArrayRef, Int64Array,
    cast::AsArray,
    make_array,
    types::{Float64Type, Int64Type},
};
use arrow_cast::cast;
use arrow_row::{RowConverter, SortField};
use arrow_schema::DataType;
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::expanded;
use crate::types::{Error, Result};

/// Integer keys in a range this narrow index an array, which is quicker than hashing them.
const MAX_SLOTS_A_ROW: u64 = 4;

/// Spares a small table from growing by steps.
const FIRST_CAPACITY: usize = 4096;

pub struct Groups {
    /// For each batch, the group of each row.
    pub of_rows: Vec<Vec<u32>>,
    /// Each key column, with a row for each group.
    pub keys: Vec<ArrayRef>,
}

impl Groups {
    /// Takes the key columns of each of one or more batches.
    pub fn find(batches: &[Vec<ArrayRef>]) -> Result<Self> {
        if batches.iter().map(|keys| keys[0].len()).sum::<usize>() > u32::MAX as usize {
            return Err(Error::invalid(
                "a partition has over 4 billion rows. Use more partitions.",
            ));
        }
        let canonical = |keys: &Vec<ArrayRef>| keys.iter().map(canonical).collect();
        let batches: Vec<Vec<_>> = batches.iter().map(canonical).collect::<Result<_>>()?;
        let is_small_integer = |t: &DataType| t.is_integer() && *t != DataType::UInt64;
        let is_quick = |keys: &Vec<ArrayRef>| matches!(&keys[..], [key] if is_small_integer(key.data_type()) && key.null_count() == 0);
        if batches.iter().all(is_quick) { of_integers(&batches) } else { of_rows(&batches) }
    }

    pub fn len(&self) -> usize {
        self.keys[0].len()
    }
}

/// Equal keys get equal bytes: there is one zero, and one NaN.
pub fn canonical(column: &ArrayRef) -> Result<ArrayRef> {
    let column = expanded(column)?;
    if let Some(fields) = column.as_struct_opt() {
        let children = fields.columns().iter().map(|child| match child.data_type() {
            DataType::Dictionary(..) | DataType::RunEndEncoded(..) => Ok(child.to_data()),
            _ => Ok(canonical(child)?.to_data()),
        });
        let data = column.to_data().into_builder().child_data(children.collect::<Result<_>>()?);
        return Ok(make_array(data.build()?));
    }
    if !column.data_type().is_floating() {
        return Ok(column);
    }
    let wide = cast(&column, &DataType::Float64)?;
    let one_of_each = |x: f64| if x.is_nan() { f64::NAN } else { x + 0.0 };
    let wide = wide.as_primitive::<Float64Type>().unary::<_, Float64Type>(one_of_each);
    Ok(cast(&wide, column.data_type())?)
}

fn of_integers(batches: &[Vec<ArrayRef>]) -> Result<Groups> {
    let widen = |keys: &Vec<ArrayRef>| {
        Ok(cast(&keys[0], &DataType::Int64)?.as_primitive::<Int64Type>().values().clone())
    };
    let keys = batches.iter().map(widen).collect::<Result<Vec<_>>>()?;
    let rows: usize = keys.iter().map(|keys| keys.len()).sum();
    let bounds = |(low, high): (i64, i64), &key: &i64| (low.min(key), high.max(key));
    let (low, high) = keys.iter().flatten().fold((i64::MAX, i64::MIN), bounds);
    let mut distinct = Vec::new();
    let mut add = |key| {
        distinct.push(key);
        distinct.len() as u32 - 1
    };
    let of_rows = if high.abs_diff(low) < MAX_SLOTS_A_ROW * rows as u64 {
        let mut slots = vec![u32::MAX; high.abs_diff(low) as usize + 1];
        let mut group = |&key: &i64| match &mut slots[key.abs_diff(low) as usize] {
            slot @ &mut u32::MAX => {
                *slot = add(key);
                *slot
            }
            slot => *slot,
        };
        keys.iter().map(|keys| keys.iter().map(&mut group).collect()).collect()
    } else {
        let hasher = RandomState::default();
        let mut table = HashTable::<(i64, u32)>::with_capacity(rows.min(FIRST_CAPACITY));
        let mut group = |&key: &i64| {
            let entry = table.entry(hasher.hash_one(key), |e| e.0 == key, |e| hasher.hash_one(e.0));
            entry.or_insert_with(|| (key, add(key))).get().1
        };
        keys.iter().map(|keys| keys.iter().map(&mut group).collect()).collect()
    };
    let distinct: ArrayRef = Arc::new(Int64Array::from(distinct));
    Ok(Groups { of_rows, keys: vec![cast(&distinct, batches[0][0].data_type())?] })
}

fn of_rows(batches: &[Vec<ArrayRef>]) -> Result<Groups> {
    let fields = batches[0].iter().map(|key| SortField::new(key.data_type().clone()));
    let converter = RowConverter::new(fields.collect())?;
    let (hasher, mut table) = (RandomState::default(), HashTable::<(u64, u32)>::new());
    let (mut distinct, mut of_rows) = (converter.empty_rows(0, 0), Vec::new());
    for keys in batches {
        let rows = converter.convert_columns(keys)?;
        let mut groups = Vec::with_capacity(rows.num_rows());
        for row in &rows {
            let hash = hasher.hash_one(row.data());
            let is_it =
                |&(other, group): &(u64, u32)| other == hash && distinct.row(group as usize) == row;
            groups.push(match table.find(hash, is_it) {
                Some(&(_, group)) => group,
                None => {
                    let group = distinct.num_rows() as u32;
                    distinct.push(row);
                    table.insert_unique(hash, (hash, group), |entry| entry.0);
                    group
                }
            });
        }
        of_rows.push(groups);
    }
    Ok(Groups { of_rows, keys: converter.convert_rows(&distinct)? })
}
