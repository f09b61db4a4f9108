//! What a client and the daemon say to each other. `format-spec/protocol.md` describes the bytes.

mod channel;
mod messages;
mod socket_path;

pub use channel::{Frame, Inbox, Outbox, SEND_BUFFER_BYTES};
pub use messages::{
    Body, ChunkLayout, Found, Hello, Item, Mode, Place, Reply, Request, check_name,
};
pub use socket_path::with_address;
