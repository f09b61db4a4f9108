//! What a client and the daemon say to each other. `format-spec/protocol.md` describes the bytes.

mod batch;
mod channel;
mod datasets;
#[cfg(test)]
pub mod examples;
mod messages;
mod operating;
pub mod peers;
mod socket_path;

use std::time::Duration;

pub use channel::{
    Frame, Inbox, KEPT_BUFFER_BYTES, Outbox, RESTING_BUFFER_BYTES, SEND_BUFFER_BYTES,
};
pub use datasets::{
    BlockId, COMPUTED_PREFIX, DatasetRequest, Declaration, Hold, Miss, Naming, Part, RESULT_PREFIX,
    Shape, Shown, Token,
};
pub use messages::{
    Body, ChunkLayout, Computed, Found, Hello, Item, Mode, Place, Reply, Request, check_name,
    check_user_name,
};
pub use operating::{Caller, Inquiry, Mapper, OFF_HEAP_DIR_PREFIX, Report, Spot, Survey};
pub use socket_path::with_address;

/// How long either end polls for the other, when that is known to be awake.
pub const SPIN: Duration = Duration::from_micros(150);

/// The size of a chunk on disk, which is part of the format. Writes of that size need no gathering.
pub const CHUNK_BYTES: usize = 256 << 10;
