//! What one connection sends after its handshake. An input is a list of frames, each as the lengths
//! of its header and its payload in a byte each, and then those two.

use std::{
    io::{Read, Write},
    net::Shutdown,
    os::{fd::AsRawFd, unix::net::UnixStream},
    time::Duration,
};

use blockd::{Kind, Level, Result, Tier};

use crate::daemon::{STORE, empty};

const MAX_FRAMES: usize = 16;
const STOP: u8 = 15;

pub fn run(mut input: &[u8]) -> Result<()> {
    STORE.put_many([("small", &[1; 100][..]), ("large", &[2; 70_000])], Level::MEMORY_AND_DISK)?;
    let mut bytes = frame(b"blockd\x01", &[]);
    for _ in 0..MAX_FRAMES {
        let Some(&[header_len, payload_len]) = input.split_off(..2) else { break };
        let [header, payload] = [header_len, payload_len]
            .map(|len| input.split_off(..input.len().min(len.into())).unwrap());
        if header.first().is_none_or(|tag| tag & 0x7F != STOP) {
            bytes.extend(frame(header, payload));
        }
    }
    let mut socket = UnixStream::connect(STORE.socket())?;
    socket.write_all(&bytes)?;
    socket.shutdown(Shutdown::Write)?;
    // Reading would close the descriptors in the replies, and so end the holders and the pins.
    let mut closed = libc::pollfd { fd: socket.as_raw_fd(), events: 0, revents: 0 };
    // SAFETY: it is given one `pollfd`, which outlives the call.
    unsafe { libc::poll(&raw mut closed, 1, 200) };
    socket.set_read_timeout(Some(Duration::from_secs(20)))?;
    let mut replies = Vec::new();
    if let Err(error) = socket.read_to_end(&mut replies) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    let mut rest = &replies[..];
    while let Some(&[a, b, c, d, e, f, g, h]) = rest.split_off(..8) {
        let len = u32::from_le_bytes([a, b, c, d]) + u32::from_le_bytes([e, f, g, h]);
        rest.split_off(..len as usize).expect("a reply is cut short");
    }
    assert!(rest.is_empty() && !replies.is_empty(), "the replies are not whole frames");
    drop(socket);
    empty();
    Ok(())
}

fn frame(header: &[u8], payload: &[u8]) -> Vec<u8> {
    let lengths = [header, payload].map(|part| (part.len() as u32).to_le_bytes());
    [lengths.as_flattened(), header, payload].concat()
}

/// A request as `format-spec/protocol.md` gives it: its number, and then its fields.
macro_rules! request {
    ($($field:expr),* $(; $payload:expr)?) => {{
        let header = [$(postcard::to_stdvec(&$field).unwrap()),*].concat();
        let payload: &[u8] = [$(&$payload[..],)? &[]][0];
        [&[header.len() as u8, payload.len() as u8], &header[..], payload].concat()
    }};
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (none, token, new) = (None::<u64>, (7_u64, 1_u64), (0_u8, Some(5_u64), false));
    let (parent, child): (&[u8], &[u8]) = (&[0x11; 16], &[0x22; 16]);
    let item = |level: Level, len: u64| (level, Kind::Bytes, len, 0_u64, false, len);
    let mut seeds = vec![
        vec![request!(0_u8, vec!["large", "small", "x"], 0_u8), request!(1_u8), request!(8_u8)],
        vec![request!(14_u8), request!(2_u8, "large", 1_u64 << 40), request!(11_u8, "small")],
        vec![request!(12_u8, "s", Some("a")), request!(13_u8), request!(9_u8, vec!["large"])],
    ];
    for level in Level::SINGLE_COPY {
        let draft = |tier: Tier| request!(4_u8, "a", level, tier, 4_u64, none);
        let publish = request!(3_u8, vec![("a", new, item(level, 4), 1_u8, 0_u8)], true);
        let inline = request!(3_u8, vec![("a", new, item(level, 4), 0_u8)], true; b"data");
        seeds.push(vec![inline, request!(10_u8, "large", level), request!(0_u8, vec!["a"], 0_u8)]);
        let grow = [request!(5_u8, 9000_u64), request!(6_u8), request!(7_u8; b"data")].concat();
        seeds.push(vec![draft(level.home()), grow, publish]);

        let declared = |id, parents: Vec<&'static [u8]>, outputs: u32| {
            (id, ("label", 2_u32, parents, outputs, none), level, (token, true))
        };
        let block = |part: char| format!("\0{part}{}0", "22".repeat(16));
        let computed = (3_u8, token, 0_u64, 1000_u64, true, 9_u64, none);
        let store = |part| request!(3_u8, vec![(block(part), computed, item(level, 4), 0_u8)], true; b"data");
        let checkpoint = ("/no/such/checkpoint", parent, false, 2_u64, 8_u64, 8_u64);
        seeds.push(vec![
            request!(16_u8, token.0),
            request!(
                20_u8,
                0_u8,
                vec![declared(parent, vec![], 0), declared(child, vec![parent], 2)]
            ),
            request!(18_u8, block('p'), Some(token), 0_u8),
            store('p'),
            store('s'),
            request!(19_u8, block('p'), token),
            request!(20_u8, 3_u8, child, level, none, true),
            request!(20_u8, 6_u8, child, vec![(parent, 5_u64)]),
            request!(20_u8, 7_u8, vec![child]),
            request!(
                20_u8,
                5_u8,
                child,
                Some(checkpoint),
                Some("meta"),
                Some(("named", none, 1_u64, none))
            ),
            request!(20_u8, 1_u8, child, (7_u64, 2_u64)),
            request!(11_u8, "named"),
            request!(20_u8, 4_u8, child, Some(token)),
            request!(20_u8, 2_u8, vec![(parent, token)]),
        ]);
    }
    seeds.into_iter().map(|frames| frames.concat()).collect()
}
