//! Takes an array of any type apart into leaves, and puts it together again.

use std::slice;

use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, layout};
use arrow_schema::{DataType, UnionMode};

use super::index::Chunk;
use crate::{
    codec::{
        arrays,
        container::Extent,
        encodings::{self, Input, Output, Shape},
        schema, validate,
    },
    types::{Error, Result},
};

/// Where the values of a dictionary are stored.
#[derive(Clone, Copy)]
enum Placement {
    /// In the column's dictionary chunk.
    Apart,
    /// After the keys. This is for a dictionary within the values of another.
    Inline,
}

/// The values of the outermost dictionaries in `array`, depth first.
pub fn dictionaries(array: &ArrayData) -> Vec<ArrayData> {
    match array.data_type() {
        DataType::Dictionary(..) => array.child_data().to_vec(),
        _ => array.child_data().iter().flat_map(dictionaries).collect(),
    }
}

/// The types of what [`dictionaries`] returns.
pub fn dictionary_types(data_type: &DataType) -> Vec<&DataType> {
    if let DataType::Dictionary(_, values) = data_type {
        return vec![values];
    }
    let children = schema::children(data_type);
    children.into_iter().flat_map(|child| dictionary_types(child.data_type())).collect()
}

/// The chunk for an array, which leaves out its dictionaries.
pub fn encode_values(array: &dyn Array, out: Output) -> Result<(Chunk, Vec<u8>)> {
    let mut writer = ChunkWriter { out, placement: Placement::Apart };
    // Trimming views would copy their text, and so does encoding them.
    let is_views = matches!(array.data_type(), DataType::Utf8View | DataType::BinaryView);
    let keeps_buffers = is_views && !encodings::stores_buffers_of(&array.to_data());
    writer.node(&if keeps_buffers { array.to_data() } else { arrays::trim(array)? })?;
    Ok(writer.finish())
}

/// The chunk for what [`dictionaries`] returned.
pub fn encode_dictionaries(dictionaries: &[ArrayData], out: Output) -> Result<(Chunk, Vec<u8>)> {
    let mut writer = ChunkWriter { out, placement: Placement::Inline };
    dictionaries.iter().try_for_each(|values| writer.dictionary(values))?;
    Ok(writer.finish())
}

/// The inverse of [`encode_values`]. The array is validated.
pub fn decode_values(
    input: Input,
    data_type: &DataType,
    dictionaries: &[ArrayData],
) -> Result<ArrayRef> {
    let mut reader =
        ChunkReader { input, placement: Placement::Apart, dictionaries: dictionaries.iter() };
    let array = reader.node(data_type)?;
    reader.input.finish()?;
    Ok(make_array(array))
}

/// The inverse of [`encode_dictionaries`], for a column of `data_type`.
pub fn decode_dictionaries(input: Input, data_type: &DataType) -> Result<Vec<ArrayData>> {
    let mut reader = ChunkReader { input, placement: Placement::Inline, dictionaries: [].iter() };
    let types = dictionary_types(data_type).into_iter();
    let dictionaries = types.map(|values| reader.node(values)).collect::<Result<_>>()?;
    reader.input.finish()?;
    Ok(dictionaries)
}

/// For a type that is not itself a leaf, the leaf that each of its own buffers is stored as.
fn structure<'a>(node: Shape<'a>) -> Option<Vec<Shape<'a>>> {
    use DataType::*;
    let each_row = |data_type| Shape { data_type, nulls: None, ..node };
    let offsets = |data_type| Shape { data_type, len: node.len.saturating_add(1), nulls: None };
    Some(match node.data_type {
        List(_) | Map(..) => vec![offsets(&Int32)],
        LargeList(_) => vec![offsets(&Int64)],
        ListView(_) => vec![each_row(&Int32); 2],
        LargeListView(_) => vec![each_row(&Int64); 2],
        Union(_, UnionMode::Sparse) => vec![each_row(&Int8)],
        Union(_, UnionMode::Dense) => vec![each_row(&Int8), each_row(&Int32)],
        Dictionary(keys, _) => vec![Shape { data_type: keys, ..node }],
        Null | Struct(_) | FixedSizeList(..) | RunEndEncoded(..) => Vec::new(),
        _ => return None,
    })
}

fn validity(len: usize) -> Shape<'static> {
    Shape { data_type: &DataType::Boolean, len, nulls: None }
}

struct ChunkWriter {
    out: Output,
    placement: Placement,
}

impl ChunkWriter {
    fn finish(self) -> (Chunk, Vec<u8>) {
        let Output { bytes, encodings, plain_bytes, .. } = self.out;
        (Chunk { extent: Extent::of(&bytes), plain_bytes: plain_bytes as u64, encodings }, bytes)
    }

    /// Appends an array that has been trimmed.
    fn node(&mut self, array: &ArrayData) -> Result<()> {
        let (data_type, len) = (array.data_type(), array.len());
        self.out.number(len);
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        self.out.bytes.push(nulls.is_some().into());
        if let Some(nulls) = nulls {
            encodings::write(validity(len), &[nulls.inner().sliced()], &mut self.out)?;
        }
        let node = Shape { data_type, len, nulls };
        let Some(shapes) = structure(node) else {
            return encodings::write(node, array.buffers(), &mut self.out);
        };
        for (shape, buffer) in shapes.into_iter().zip(array.buffers()) {
            encodings::write(shape, slice::from_ref(buffer), &mut self.out)?;
        }
        match (data_type, self.placement) {
            (DataType::Dictionary(..), Placement::Apart) => Ok(()),
            (DataType::Dictionary(..), Placement::Inline) => {
                self.dictionary(&array.child_data()[0])
            }
            _ => array.child_data().iter().try_for_each(|child| self.node(child)),
        }
    }

    fn dictionary(&mut self, values: &ArrayData) -> Result<()> {
        self.node(&arrays::trim(&make_array(values.clone()))?)
    }
}

struct ChunkReader<'a> {
    input: Input<'a>,
    placement: Placement,
    dictionaries: slice::Iter<'a, ArrayData>,
}

impl ChunkReader<'_> {
    /// Reads an array and validates it.
    fn node(&mut self, data_type: &DataType) -> Result<ArrayData> {
        let len = self.input.number()?;
        let nulls = match self.input.byte()? {
            0 => None,
            1 if layout(data_type).can_contain_null_mask => {
                Some(NullBuffer::new(BooleanBuffer::new(self.buffer(validity(len))?, 0, len)))
            }
            _ => return Err(Error::corrupt("the mark for validity bits is malformed")),
        };
        let node = Shape { data_type, len, nulls: nulls.as_ref() };
        let array = ArrayData::builder(data_type.clone()).len(len).nulls(nulls.clone());
        let Some(shapes) = structure(node) else {
            let array = array.buffers(encodings::read(node, &mut self.input)?);
            // SAFETY: a leaf is read into aligned buffers that are valid for its type and length.
            return Ok(unsafe { array.build_unchecked() });
        };
        let array = array
            .buffers(shapes.into_iter().map(|shape| self.buffer(shape)).collect::<Result<_>>()?)
            .child_data(self.children(data_type)?);
        // SAFETY: it is validated before anything else sees it, as its children have been.
        let array = unsafe { array.build_unchecked() };
        validate::check_node(&array)
            .map_err(|error| Error::corrupt(format!("it is not a valid array: {error}")))?;
        Ok(array)
    }

    fn children(&mut self, data_type: &DataType) -> Result<Vec<ArrayData>> {
        match (data_type, self.placement) {
            (DataType::Dictionary(..), Placement::Apart) => match self.dictionaries.next() {
                Some(values) => Ok(vec![values.clone()]),
                None => Err(Error::corrupt("its dictionary is missing")),
            },
            (DataType::Dictionary(_, values), Placement::Inline) => Ok(vec![self.node(values)?]),
            _ => schema::children(data_type).iter().map(|f| self.node(f.data_type())).collect(),
        }
    }

    /// Reads a leaf of a type that has one buffer.
    fn buffer(&mut self, shape: Shape) -> Result<Buffer> {
        match <[Buffer; 1]>::try_from(encodings::read(shape, &mut self.input)?) {
            Ok([buffer]) => Ok(buffer),
            Err(_) => Err(Error::corrupt("a leaf has the wrong number of buffers")),
        }
    }
}
