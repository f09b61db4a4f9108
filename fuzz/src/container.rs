//! Containers with their lengths and checksums left out, so that a mutation gets past them.
//!
//! An input is an index and a trailer, and then [`SEPARATOR`] and the bytes of each extent. Its
//! trailer's index length is added to the true one, and an extent that it has no bytes for keeps
//! what the index says, so that wrong lengths are tried too.

use std::{iter, sync::Arc};

use arrow_buffer::Buffer;
use blockd::{Result, codec::ReadAt};

const SEPARATOR: &[u8; 8] = b"\xf5EXTENT\xf5";
const TRAILER_BYTES: usize = 18;
const CONTENT_AT: usize = 8;
const BYTES: u8 = 0;
const TABLE: u8 = 1;

/// A container up to this size is read whole, and a larger one as a file is: chunk by chunk. So
/// this much is added after the schema of some tables.
const PADDING_BYTES: usize = 64 << 10;
const PADDED_ONE_IN: usize = 16;

// The indexes of `format-spec/checkpoint.md`.
type Owner = Option<([u8; 16], u64)>;
type Extent = (u64, [u8; 4]);
type Chunk = (Extent, u64, u64);
type BytesIndex = (Owner, u64, Vec<(u64, Extent)>);
type TableIndex<'a> = (Owner, &'a [u8], Vec<(u64, Vec<(Option<Chunk>, Chunk)>)>);

/// The container that `input` stands for.
pub fn seal(input: &[u8]) -> Arc<dyn ReadAt> {
    let mut pieces = split(input);
    let tail = pieces.next().unwrap_or_default();
    let Some((index, &(mut trailer))) = tail.split_last_chunk::<TRAILER_BYTES>() else {
        return Arc::new(Buffer::from(input));
    };
    let mut file = Vec::new();
    let padding = if input.len().is_multiple_of(PADDED_ONE_IN) { PADDING_BYTES } else { 0 };
    let repaired = edit_extents(index, trailer[CONTENT_AT], padding, |extent| {
        if let Some(piece) = pieces.next() {
            *extent = (piece.len() as u64, crc(piece));
            file.extend_from_slice(piece);
        }
    });
    pieces.for_each(|piece| file.extend_from_slice(piece));
    let index = repaired.as_deref().unwrap_or(index);
    file.extend_from_slice(index);

    let index_len = index_len(&trailer).wrapping_add(index.len() as u32);
    trailer[..4].copy_from_slice(&index_len.to_le_bytes());
    trailer[4..8].copy_from_slice(&crc(&file[file.len().saturating_sub(index_len as usize)..]));
    let own = crc(&trailer[..10]);
    trailer[10..14].copy_from_slice(&own);
    file.extend_from_slice(&trailer);
    Arc::new(File(Buffer::from_vec(file)))
}

/// Bytes that are read as a local file is.
struct File(Buffer);

impl ReadAt for File {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read_into(&self, offset: u64, out: &mut [u8]) -> Result<()> {
        self.0.read_into(offset, out)
    }

    fn is_local(&self) -> bool {
        true
    }
}

/// The input that stands for a sound container.
pub fn unseal(file: &[u8]) -> Vec<u8> {
    let (rest, trailer) = file.split_last_chunk::<TRAILER_BYTES>().unwrap();
    let (mut body, index) = rest.split_at(rest.len() - index_len(trailer) as usize);
    let mut input = [index, &[0; 4], &trailer[4..]].concat();
    edit_extents(index, trailer[CONTENT_AT], 0, |&mut (len, _)| {
        input.extend_from_slice(SEPARATOR);
        input.extend_from_slice(body.split_off(..len as usize).unwrap());
    });
    input
}

/// The index after `edit` has had each of its extents, if it has the form for its `content`.
fn edit_extents(
    index: &[u8],
    content: u8,
    padding: usize,
    mut edit: impl FnMut(&mut Extent),
) -> Option<Vec<u8>> {
    let (edited, rest) = match content {
        BYTES => {
            let (mut index, rest) = postcard::take_from_bytes::<BytesIndex>(index).ok()?;
            index.2.iter_mut().for_each(|(_, extent)| edit(extent));
            (postcard::to_stdvec(&index).unwrap(), rest)
        }
        TABLE => {
            let ((owner, schema, mut groups), rest) =
                postcard::take_from_bytes::<TableIndex>(index).ok()?;
            for (dictionaries, values) in groups.iter_mut().flat_map(|(_, columns)| columns) {
                dictionaries.iter_mut().chain([values]).for_each(|(extent, ..)| edit(extent));
            }
            let head = postcard::to_stdvec(&(owner, schema.len() + padding)).unwrap();
            let groups = postcard::to_stdvec(&groups).unwrap();
            ([&head, schema, &[0; PADDING_BYTES][..padding], &groups].concat(), rest)
        }
        _ => return None,
    };
    Some([&edited, rest].concat())
}

fn split(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut unread = Some(input);
    iter::from_fn(move || {
        let rest = unread?;
        let found = rest.array_windows().position(|window| window == SEPARATOR);
        unread = found.map(|at| &rest[at + SEPARATOR.len()..]);
        Some(&rest[..found.unwrap_or(rest.len())])
    })
}

fn index_len(trailer: &[u8; TRAILER_BYTES]) -> u32 {
    u32::from_le_bytes(trailer.as_chunks().0[0])
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    crc32fast::hash(bytes).to_le_bytes()
}
