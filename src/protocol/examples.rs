//! The hex dumps in `format-spec/` are what is sent.

use super::{
    Found, Hello, Outbox, Place, Reply, Request,
    peers::{self, Answer, Ask, Ballot, Greeting},
};
use crate::types::{Kind, Level, Meta, Tiers};

/// The bytes under a page's last heading. Words before them on a line say whose they are, and words
/// after them what they mean.
pub fn dump(page: &str) -> Vec<u8> {
    let byte = |word: &str| u8::from_str_radix(word, 16).ok().filter(|_| word.len() == 2);
    let lines =
        page.rsplit("\n## ").next().unwrap().lines().filter(|line| line.starts_with("    "));
    let words = lines.map(|line| line.split_whitespace().skip_while(|word| byte(word).is_none()));
    words.flat_map(|words| words.map_while(byte)).collect()
}

/// Of the text `hi`, as the first put of user 0.
pub fn meta(level: Level) -> Meta {
    Meta { version: 1 << 40, level, kind: Kind::Text, size: 2, rows: 0, author: Some(0) }
}

#[test]
fn example_of_a_get_is_what_is_sent() {
    let meta = meta(Level::MEMORY_ONLY);
    let found = Found { meta, packed: false, len: 2, promote: false, place: Place::Inline };
    let mut out = Outbox::default();
    let frames = [
        out.encode(&Hello::CURRENT, &[]).unwrap().concat(),
        out.encode(&Reply::Welcome { checkpoint_dir: b"/c".into() }, &[]).unwrap().concat(),
        out.encode(&Request::Get { names: vec!["a"], wait_ms: 0 }, &[]).unwrap().concat(),
        out.encode(&Reply::Values(vec![Ok(found)]), b"hi").unwrap().concat(),
    ];
    assert_eq!(frames.concat(), dump(include_str!("../../format-spec/protocol.md")));
}

#[test]
fn example_of_a_poll_is_what_is_sent() {
    let (mut sent, view) = (Vec::new(), vec![0, 0]);
    for sender in [1, 0] {
        let members = vec!["a:1".into(), "b:1".into()];
        peers::send(&mut sent, &Greeting { version: 1, members, sender, view: view.clone() })
            .unwrap();
    }
    let (heads, room) = (vec![None], Tiers::default());
    let ballot = Ballot { heads, horizon: 0, is_trusted: true, is_in_step: true, room };
    peers::send(&mut sent, &(&view, Ask::Heads(vec!["a".into()]))).unwrap();
    peers::send(&mut sent, &(&view, Answer::Heads(ballot))).unwrap();
    assert_eq!(sent, dump(include_str!("../../format-spec/peers.md")));
}
