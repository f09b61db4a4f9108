//! The packed form of anything but a table: frames of a fixed size, each stored on its own.

mod decoder;
mod encoder;
mod lz4;

pub use decoder::BytesDecoder;
pub use encoder::BytesEncoder;
pub use lz4::compresses;
use serde::{Deserialize, Serialize};

use super::container::Extent;

/// The decoded size of every frame but the last. It is part of the format.
const FRAME_BYTES: usize = 256 << 10;

/// How many frames are worked on at once.
const WAVE_FRAMES: usize = 32;

#[derive(Default, Serialize, Deserialize)]
struct Index {
    plain_bytes: u64,
    frames: Vec<Frame>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Frame {
    method: Method,
    extent: Extent,
}

/// The order is part of the format.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Method {
    Raw,
    Lz4,
}
