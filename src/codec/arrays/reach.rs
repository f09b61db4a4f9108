//! Which items of its children an array refers to.

use std::ops::Range;

use arrow_array::{GenericListViewArray, OffsetSizeTrait, UnionArray};

/// The items between the first and the last of `offsets`.
pub fn between<O: OffsetSizeTrait>(offsets: &[O]) -> Range<usize> {
    offsets[0].as_usize()..offsets[offsets.len() - 1].as_usize()
}

/// The items of each list.
pub fn of_list_view<O: OffsetSizeTrait>(lists: &GenericListViewArray<O>) -> Vec<Range<usize>> {
    let spans = lists.offsets().iter().zip(lists.sizes());
    spans.map(|(start, size)| start.as_usize()..start.as_usize() + size.as_usize()).collect()
}

/// For each type id, the items of its child that the rows refer to, in the order of the rows.
pub fn of_dense_union(union: &UnionArray, offsets: &[i32]) -> Vec<Vec<Range<usize>>> {
    let mut spans = vec![Vec::new(); i8::MAX as usize + 1];
    for (&type_id, &offset) in union.type_ids().iter().zip(offsets) {
        spans[type_id as usize].push(offset as usize..offset as usize + 1);
    }
    spans
}

/// The least range that holds all of `spans`, and the sum of their lengths.
pub fn window(spans: &[Range<usize>]) -> (Range<usize>, usize) {
    let filled = || spans.iter().filter(|span| !span.is_empty());
    let start = filled().map(|span| span.start).min().unwrap_or(0);
    let end = filled().map(|span| span.end).max().unwrap_or(0);
    (start..end, filled().fold(0, |sum, span| span.len().saturating_add(sum)))
}
