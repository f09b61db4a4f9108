//! Cuts an array loose from the parent that it is a slice of.

use std::ops::Range;

use arrow_array::{
    Array, GenericByteArray, GenericByteViewArray, GenericListViewArray, OffsetSizeTrait,
    PrimitiveArray, RunArray, UnionArray,
    cast::AsArray,
    make_array,
    types::{ByteArrayType, ByteViewType, Int16Type, Int32Type, Int64Type, RunEndIndexType},
};
use arrow_buffer::{Buffer, OffsetBuffer};
use arrow_data::{ArrayData, transform::MutableArrayData};
use arrow_schema::DataType;

use super::reach;
use crate::types::Result;

/// An array's own buffers, and its children.
type Parts = (Vec<Buffer>, Vec<ArrayData>);

/// The same values with no offset at any level, in buffers that hold little else.
///
/// Buffers are shared where that is possible. Dictionaries are left as they are, since their
/// unused values and their order are part of the data.
pub fn trim(array: &dyn Array) -> Result<ArrayData> {
    use DataType::*;
    let len = array.len();
    let (buffers, children) = match array.data_type() {
        Boolean => (vec![array.as_boolean().values().sliced()], Vec::new()),
        Utf8 => strings(array.as_string::<i32>()),
        LargeUtf8 => strings(array.as_string::<i64>()),
        Binary => strings(array.as_binary::<i32>()),
        LargeBinary => strings(array.as_binary::<i64>()),
        Utf8View => return Ok(views(array.as_string_view())),
        BinaryView => return Ok(views(array.as_binary_view())),
        List(_) => lists(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())?,
        LargeList(_) => lists(array.as_list::<i64>().offsets(), array.as_list::<i64>().values())?,
        Map(..) => lists(array.as_map().offsets(), array.as_map().entries())?,
        ListView(_) => list_views(array.as_list_view::<i32>())?,
        LargeListView(_) => list_views(array.as_list_view::<i64>())?,
        FixedSizeList(_, size) => {
            let items = array.as_fixed_size_list().values().slice(0, len * *size as usize);
            (Vec::new(), vec![trim(&items)?])
        }
        Struct(_) => {
            let children = array.as_struct().columns().iter().map(|child| trim(child));
            (Vec::new(), children.collect::<Result<_>>()?)
        }
        Union(..) => union(array.as_union())?,
        RunEndEncoded(run_ends, _) => match run_ends.data_type() {
            Int16 => runs(array.as_run::<Int16Type>())?,
            Int32 => runs(array.as_run::<Int32Type>())?,
            _ => runs(array.as_run::<Int64Type>())?,
        },
        // Slicing a fixed-width array slices its one buffer.
        _ => return Ok(array.to_data()),
    };
    let trimmed = ArrayData::builder(array.data_type().clone())
        .len(len)
        .nulls(array.nulls().cloned())
        .buffers(buffers)
        .child_data(children);
    // SAFETY: the parts are those of a valid array, and each offset has moved with its items.
    Ok(unsafe { trimmed.build_unchecked() })
}

/// Whether so little of what is held is used that a copy is worth making.
fn wasteful(used: usize, held: usize) -> bool {
    used < held - held / 8
}

fn from_zero<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>) -> Buffer {
    let first = offsets[0];
    if first.as_usize() == 0 {
        return offsets.inner().inner().clone();
    }
    Buffer::from_vec(offsets.iter().map(|&offset| offset - first).collect())
}

fn strings<T: ByteArrayType>(array: &GenericByteArray<T>) -> Parts {
    let used = reach::between(array.offsets());
    let bytes = array.values().slice_with_length(used.start, used.len());
    (vec![from_zero(array.offsets()), bytes], Vec::new())
}

fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> ArrayData {
    let held = array.data_buffers().iter().map(|buffer| buffer.len()).sum();
    if wasteful(array.total_buffer_bytes_used(), held) {
        array.gc().into()
    } else {
        array.to_data()
    }
}

fn lists<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>, items: &dyn Array) -> Result<Parts> {
    let used = reach::between(offsets);
    Ok((vec![from_zero(offsets)], vec![trim(&items.slice(used.start, used.len()))?]))
}

fn list_views<O: OffsetSizeTrait>(array: &GenericListViewArray<O>) -> Result<Parts> {
    let (items, starts) = gather(array.values(), &reach::of_list_view(array))?;
    let offsets = Buffer::from_vec(starts.into_iter().map(O::usize_as).collect());
    Ok((vec![offsets, array.sizes().inner().clone()], vec![items]))
}

fn union(array: &UnionArray) -> Result<Parts> {
    let type_ids = array.type_ids().inner().clone();
    let child_ids = array.fields().iter().map(|(type_id, _)| type_id);
    let Some(offsets) = array.offsets() else {
        let children = child_ids.map(|id| trim(&array.child(id).slice(0, array.len())));
        return Ok((vec![type_ids], children.collect::<Result<_>>()?));
    };
    let spans = reach::of_dense_union(array, offsets);
    let mut starts = vec![Vec::new().into_iter(); spans.len()];
    let mut children = Vec::new();
    for id in child_ids {
        let (child, child_starts) = gather(array.child(id), &spans[id as usize])?;
        children.push(child);
        starts[id as usize] = child_starts.into_iter();
    }
    let offsets = array.type_ids().iter().filter_map(|&id| starts[id as usize].next());
    Ok((vec![type_ids, Buffer::from_vec(offsets.map(|start| start as i32).collect())], children))
}

/// A trimmed array that holds the items in `spans`, and where each span starts in it.
fn gather(items: &dyn Array, spans: &[Range<usize>]) -> Result<(ArrayData, Vec<usize>)> {
    let (window, used) = reach::window(spans);
    if !wasteful(used, window.len()) {
        let start = |span: &Range<usize>| span.start.clamp(window.start, window.end) - window.start;
        let items = trim(&items.slice(window.start, window.len()))?;
        return Ok((items, spans.iter().map(start).collect()));
    }
    let source = items.to_data();
    let mut copy = MutableArrayData::try_new(vec![&source], false, used)?;
    let mut starts = Vec::with_capacity(spans.len());
    for span in spans {
        starts.push(copy.len());
        if !span.is_empty() {
            copy.try_extend(0, span.start, span.end)?;
        }
    }
    Ok((trim(&make_array(copy.freeze()))?, starts))
}

fn runs<R: RunEndIndexType>(array: &RunArray<R>) -> Result<Parts> {
    let run_ends = PrimitiveArray::<R>::from_iter_values(array.run_ends().sliced_values());
    Ok((Vec::new(), vec![run_ends.into_data(), trim(&array.values_slice())?]))
}
