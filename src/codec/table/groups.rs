//! Cuts and joins batches of any size into row groups of about one size.

use std::mem;

use arrow_array::{Array, ArrayRef, RecordBatch, cast::AsArray, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Schema};
use arrow_select::concat::concat;

use super::{CHUNK_BYTES, Tuning, column};
use crate::{
    codec::{arrays, schema},
    types::Result,
};

/// So many small arrays are joined at once, without waiting for the group to fill. Each costs a
/// few hundred bytes beyond its values, and may keep a large parent alive.
const MAX_LOOSE_PIECES: usize = 256;

/// The same, for all the columns together.
const MAX_LOOSE_ARRAYS: usize = 32 << 10;

/// Some rows that are to stay in one group.
pub struct Slice {
    pub(super) batch: RecordBatch,
    pub bytes: usize,
    /// How much of a group it takes: more than its size if that is mostly in one column.
    weight: usize,
}

impl Tuning {
    /// `batch` in slices that are no larger than a row group. A slice is larger only if it is one
    /// row, or if its rows share most of their bytes.
    pub fn slices(self, batch: &RecordBatch) -> Vec<Slice> {
        self.cut(self.measure(batch.clone()))
    }

    fn measure(self, batch: RecordBatch) -> Slice {
        let sizes = batch.columns().iter().map(|column| arrays::measure(column));
        let (bytes, largest) = sizes.fold((0, 0), |(sum, max), size| (sum + size, size.max(max)));
        Slice { batch, bytes, weight: bytes.max(largest * (self.group_bytes / CHUNK_BYTES)) }
    }

    fn cut(self, whole: Slice) -> Vec<Slice> {
        let (rows, weight) = (whole.batch.num_rows(), whole.weight);
        if weight <= self.group_bytes + self.group_bytes / 4 || rows <= 1 {
            return vec![whole];
        }
        // Rows differ in size, so each slice is measured again.
        let step = rows.div_ceil(weight.div_ceil(self.group_bytes));
        let slice = |start| self.measure(whole.batch.slice(start, step.min(rows - start)));
        let slices: Vec<_> = (0..rows).step_by(step).map(slice).collect();
        // Runs and views let rows share a large value, which every slice would store again.
        if slices.iter().all(|slice| slice.weight > weight - weight / 4) {
            return vec![whole];
        }
        slices.into_iter().flat_map(|slice| self.cut(slice)).collect()
    }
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
    open_weight: usize,
    max_weight: usize,
    loose_pieces: usize,
}

impl Grouper {
    pub fn new(schema: &Schema, tuning: Tuning) -> Self {
        let types = || schema.fields().iter().map(|field| field.data_type());
        let dictionaries = types()
            .enumerate()
            .filter(|(_, data_type)| !column::dictionary_types(data_type).is_empty())
            .map(|(index, _)| (index, Vec::new()))
            .collect();
        Self {
            joinable: types().all(joinable),
            dictionaries,
            open: None,
            open_weight: 0,
            max_weight: tuning.group_bytes,
            loose_pieces: 0,
        }
    }

    /// Adds a slice, and returns the group that this closes, if any.
    pub fn push(&mut self, slice: Slice) -> Result<Option<PlainGroup>> {
        let Slice { batch, bytes, weight } = slice;
        let (_, arrays, rows) = batch.into_parts();
        let changed = self.changed_dictionaries(&arrays);
        if let Some(open) = &mut self.open
            && self.joinable
            && changed.is_empty()
            && self.open_weight + weight <= self.max_weight
        {
            open.rows += rows as u64;
            open.bytes += bytes;
            self.open_weight += weight;
            let most = (MAX_LOOSE_ARRAYS / arrays.len().max(1)).clamp(2, MAX_LOOSE_PIECES);
            self.loose_pieces = (self.loose_pieces + 1) % most;
            for (column, array) in open.columns.iter_mut().zip(arrays) {
                column.pieces.push(array);
                if self.loose_pieces == 0 {
                    let loose = column.pieces.split_off(column.pieces.len() - most);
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
        (self.open_weight, self.loose_pieces) = (weight, 0);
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
pub fn joinable(data_type: &DataType) -> bool {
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
