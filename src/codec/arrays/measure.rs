//! The size of a slice, found without copying it.

use std::ops::Range;

use arrow_array::{
    Array, GenericByteViewArray, GenericListViewArray, OffsetSizeTrait, RunArray, UnionArray,
    cast::AsArray,
    types::{ByteViewType, Int16Type, Int32Type, Int64Type, RunEndIndexType},
};
use arrow_schema::DataType;

use super::reach;

/// About how many bytes `array` has once trimmed, apart from the values of its dictionaries.
pub fn measure(array: &dyn Array) -> usize {
    use DataType::*;
    let len = array.len();
    let own = match array.data_type() {
        Boolean => len / 8,
        Utf8 => strings(array.as_string::<i32>().offsets()),
        LargeUtf8 => strings(array.as_string::<i64>().offsets()),
        Binary => strings(array.as_binary::<i32>().offsets()),
        LargeBinary => strings(array.as_binary::<i64>().offsets()),
        Utf8View => views(array.as_string_view()),
        BinaryView => views(array.as_binary_view()),
        FixedSizeBinary(width) => len * *width as usize,
        List(_) => lists(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
        LargeList(_) => lists(array.as_list::<i64>().offsets(), array.as_list::<i64>().values()),
        Map(..) => lists(array.as_map().offsets(), array.as_map().entries()),
        ListView(_) => list_views(array.as_list_view::<i32>()),
        LargeListView(_) => list_views(array.as_list_view::<i64>()),
        FixedSizeList(..) => measure(array.as_fixed_size_list().values()),
        Struct(_) => array.as_struct().columns().iter().map(|child| measure(child)).sum(),
        Union(..) => union(array.as_union()),
        Dictionary(keys, _) => len * keys.primitive_width().unwrap_or(0),
        RunEndEncoded(run_ends, _) => {
            return match run_ends.data_type() {
                Int16 => runs(array.as_run::<Int16Type>()),
                Int32 => runs(array.as_run::<Int32Type>()),
                _ => runs(array.as_run::<Int64Type>()),
            };
        }
        other => len * other.primitive_width().unwrap_or(0),
    };
    // A bit a row is counted even with no nulls. It keeps rows that have no bytes from being
    // merged until they overflow the offsets of a list.
    own + len.div_ceil(8)
}

fn strings<O: OffsetSizeTrait>(offsets: &[O]) -> usize {
    size_of_val(offsets) + reach::between(offsets).len()
}

fn views<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    let held = array.data_buffers().iter().map(|buffer| buffer.len()).sum();
    let views = array.views().inner().len();
    // So little cannot matter, and finding how much of it is used takes a pass over the views.
    views + if held <= views / 16 { held } else { array.total_buffer_bytes_used().min(held) }
}

fn lists<O: OffsetSizeTrait>(offsets: &[O], items: &dyn Array) -> usize {
    let used = reach::between(offsets);
    size_of_val(offsets) + measure(&items.slice(used.start, used.len()))
}

fn list_views<O: OffsetSizeTrait>(array: &GenericListViewArray<O>) -> usize {
    2 * size_of::<O>() * array.len() + scattered(array.values(), &reach::of_list_view(array))
}

fn union(array: &UnionArray) -> usize {
    let type_ids = array.fields().iter().map(|(type_id, _)| type_id);
    let Some(offsets) = array.offsets() else {
        return array.len() + type_ids.map(|id| measure(array.child(id))).sum::<usize>();
    };
    let spans = reach::of_dense_union(array, offsets);
    let children = type_ids.map(|id| scattered(array.child(id), &spans[id as usize]));
    array.len() + offsets.inner().len() + children.sum::<usize>()
}

/// Assumes that the items in `spans` are as large as those between them.
fn scattered(items: &dyn Array, spans: &[Range<usize>]) -> usize {
    let (window, used) = reach::window(spans);
    let share = used.min(window.len()) as f64 / window.len().max(1) as f64;
    (measure(&items.slice(window.start, window.len())) as f64 * share) as usize
}

fn runs<R: RunEndIndexType>(array: &RunArray<R>) -> usize {
    let values = array.values_slice();
    values.len() * size_of::<R::Native>() + measure(&values)
}
