//! Cuts and joins batches of any size into row groups of about one size.

use std::mem;

use arrow_array::{Array, ArrayRef, RecordBatch, cast::AsArray, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Schema};
use arrow_select::concat::concat;

use super::{GROUP_BYTES, column};
use crate::{
    codec::{arrays, schema},
    types::Result,
};

/// So many small arrays are joined at once, without waiting for the group to fill. Each costs a
/// few hundred bytes beyond its values, and may keep a large parent alive.
const MAX_LOOSE_PIECES: usize = 256;

/// `batch` in slices that are no larger than a row group, each with its size. A slice is larger
/// only if it is one row, or if its rows share most of their bytes.
pub fn slices(batch: &RecordBatch) -> Vec<(RecordBatch, usize)> {
    cut(measured(batch.clone()))
}

fn measured(batch: RecordBatch) -> (RecordBatch, usize) {
    let bytes = batch.columns().iter().map(|column| arrays::measure(column)).sum();
    (batch, bytes)
}

fn cut((batch, bytes): (RecordBatch, usize)) -> Vec<(RecordBatch, usize)> {
    let rows = batch.num_rows();
    if bytes <= GROUP_BYTES + GROUP_BYTES / 4 || rows <= 1 {
        return vec![(batch, bytes)];
    }
    // Rows differ in size, so each slice is measured again.
    let step = rows.div_ceil(bytes.div_ceil(GROUP_BYTES));
    let slice = |start| measured(batch.slice(start, step.min(rows - start)));
    let slices: Vec<_> = (0..rows).step_by(step).map(slice).collect();
    // Runs and views let rows share a large value, which every slice would store again.
    if slices.iter().all(|(_, slice_bytes)| *slice_bytes > bytes - bytes / 4) {
        return vec![(batch, bytes)];
    }
    slices.into_iter().flat_map(cut).collect()
}

/// A row group that has not been encoded yet.
pub struct PlainGroup {
    pub rows: u64,
    /// With the dictionaries that it brings.
    pub bytes: usize,
    pub columns: Vec<PlainColumn>,
}

/// One column of a [`PlainGroup`].
pub struct PlainColumn {
    /// Present if they differ from those of the group before.
    pub dictionaries: Option<Vec<ArrayData>>,
    pub pieces: Vec<ArrayRef>,
}

/// Collects slices into groups.
pub struct Grouper {
    joinable: bool,
    /// For each column that has dictionaries, its index and those that were seen last.
    dictionaries: Vec<(usize, Vec<ArrayData>)>,
    open: Option<PlainGroup>,
    loose_pieces: usize,
}

impl Grouper {
    pub fn new(schema: &Schema) -> Self {
        let types = || schema.fields().iter().map(|field| field.data_type());
        let dictionaries = types()
            .enumerate()
            .filter(|(_, data_type)| !column::dictionary_types(data_type).is_empty())
            .map(|(index, _)| (index, Vec::new()))
            .collect();
        Self { joinable: types().all(joinable), dictionaries, open: None, loose_pieces: 0 }
    }

    /// Adds one of the [`slices`] of a batch, and returns the group that this closes, if any.
    pub fn push(&mut self, slice: RecordBatch, bytes: usize) -> Result<Option<PlainGroup>> {
        let (_, arrays, rows) = slice.into_parts();
        let changed = self.changed_dictionaries(&arrays);
        if let Some(open) = &mut self.open
            && self.joinable
            && changed.is_empty()
            && open.bytes + bytes <= GROUP_BYTES
        {
            open.rows += rows as u64;
            open.bytes += bytes;
            self.loose_pieces = (self.loose_pieces + 1) % MAX_LOOSE_PIECES;
            for (column, array) in open.columns.iter_mut().zip(arrays) {
                column.pieces.push(array);
                if self.loose_pieces == 0 {
                    let loose = column.pieces.split_off(column.pieces.len() - MAX_LOOSE_PIECES);
                    column.pieces.push(make_array(arrays::trim(&join(&loose)?)?));
                }
            }
            return Ok(None);
        }

        let column = |array| PlainColumn { dictionaries: None, pieces: vec![array] };
        let columns = arrays.into_iter().map(column).collect();
        let mut group = PlainGroup { rows: rows as u64, bytes, columns };
        for (index, dictionaries) in changed {
            let measure = |values: &ArrayData| arrays::measure(&make_array(values.clone()));
            group.bytes += dictionaries.iter().map(measure).sum::<usize>();
            group.columns[index].dictionaries = Some(dictionaries);
        }
        self.loose_pieces = 0;
        Ok(self.open.replace(group))
    }

    /// Returns the last group.
    pub fn close(&mut self) -> Option<PlainGroup> {
        self.open.take()
    }

    fn changed_dictionaries(&mut self, arrays: &[ArrayRef]) -> Vec<(usize, Vec<ArrayData>)> {
        let mut changed = Vec::new();
        for (index, latest) in &mut self.dictionaries {
            let before = mem::replace(latest, column::dictionaries(&arrays[*index].to_data()));
            if before.is_empty() || !before.iter().zip(&*latest).all(|(a, b)| same(a, b)) {
                changed.push((*index, latest.clone()));
            }
        }
        changed
    }
}

/// Arrow compares nested arrays by their logical values, which is not exact enough here.
fn same(a: &ArrayData, b: &ArrayData) -> bool {
    a.ptr_eq(b) || (a.child_data().is_empty() && a == b)
}

/// Whether [`join`] keeps a column of this type exactly. Arrow's `concat` rewrites dictionaries,
/// can overflow run ends, and copies all the items of a list view for each slice.
fn joinable(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(data_type, Dictionary(..))
        || !schema::contains(data_type, |nested| match nested {
            Dictionary(..) | RunEndEncoded(..) | Union(..) | ListView(_) | LargeListView(_) => true,
            FixedSizeBinary(size) | FixedSizeList(_, size) => *size == 0,
            Struct(fields) => fields.is_empty(),
            _ => false,
        })
}

/// The pieces of a [`PlainColumn`] as one array.
pub fn join(pieces: &[ArrayRef]) -> Result<ArrayRef> {
    if let [only] = pieces {
        return Ok(only.clone());
    }
    let Some(first) = pieces[0].as_any_dictionary_opt() else {
        return Ok(concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>())?);
    };
    // The pieces have the same dictionary, or they would be in different groups.
    let keys: Vec<_> = pieces.iter().map(|piece| piece.as_any_dictionary().keys()).collect();
    let joined = (concat(&keys)?.into_data().into_builder())
        .data_type(first.data_type().clone())
        .child_data(vec![first.values().to_data()]);
    Ok(make_array(joined.build()?))
}
