//! What a peer sends on one connection, once TLS has let it in. An input is a list of messages, each
//! as a byte for its length, a byte for the body that follows it, and then the message.

use std::sync::LazyLock;

use blockd::{Kind, Level, Result, daemon::Unplugged};

use crate::daemon::{eventually, prepare};

const MAX_MESSAGES: usize = 16;

/// Any other byte stands for a body that is one shorter than it says.
const NO_BODY: u8 = 0;
const LARGE_BODY: u8 = 255;
const LARGE_BODY_BYTES: usize = 200_000;

const BODY_ANSWER: u8 = 4;

static MEMBER: LazyLock<Unplugged> =
    LazyLock::new(|| Unplugged::open(prepare("member").0).unwrap());

pub fn run(input: &[u8]) -> Result<()> {
    exchange(input).map(drop)
}

/// Returns the number of each answer.
fn exchange(mut input: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for _ in 0..MAX_MESSAGES {
        let Some(&[len, body]) = input.split_off(..2) else { break };
        let message = input.split_off(..input.len().min(len.into())).unwrap();
        let frame = [&(message.len() as u32).to_le_bytes(), message].concat();
        // A peer may as well send it as an answer.
        Unplugged::is_answer(&frame);
        bytes.extend(frame);
        if body != NO_BODY {
            let body = vec![body; body_len(body)];
            bytes.extend([&body[..], &crc32fast::hash(&body).to_le_bytes()].concat());
        }
    }
    let answers = check_answers(&MEMBER.attend(&bytes)?);
    eventually("all that an input held is given back", || {
        let stats = MEMBER.empty().unwrap();
        let is_free = stats.tiers.iter().all(|(_, tier)| tier.used == 0);
        (is_free && stats.index_bytes == 0).then_some(())
    });
    Ok(answers)
}

fn body_len(body: u8) -> usize {
    if body == LARGE_BODY { LARGE_BODY_BYTES } else { usize::from(body) - 1 }
}

fn check_answers(mut rest: &[u8]) -> Vec<u8> {
    let mut take = |len: usize| rest.split_off(..len);
    let (mut numbers, mut has_greeted) = (Vec::new(), false);
    while let Some(prefix) = take(4) {
        let len = u32::from_le_bytes(prefix.try_into().unwrap());
        let message = take(len as usize).expect("an answer is cut short");
        if !std::mem::replace(&mut has_greeted, true) {
            continue;
        }
        assert!(Unplugged::is_answer(&[prefix, message].concat()), "an answer is malformed");
        let ((_, number), fields) = postcard::take_from_bytes::<(Vec<u32>, u8)>(message).unwrap();
        numbers.push(number);
        if number == BODY_ANSWER {
            let body = take(postcard::from_bytes(fields).unwrap()).expect("a body is cut short");
            assert_eq!(take(4), Some(&crc32fast::hash(body).to_le_bytes()[..]));
        }
    }
    assert!(rest.is_empty(), "the answers are not whole messages");
    numbers
}

/// A message as `format-spec/peers.md` gives it, with the body after the semicolon.
macro_rules! message {
    ($($field:expr),* $(; $body:expr)?) => {{
        let message = [$(postcard::to_stdvec(&$field).unwrap()),*].concat();
        [&[u8::try_from(message.len()).unwrap(), [$($body,)? NO_BODY][0]], &message[..]].concat()
    }};
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (none, version, view) = (None::<u64>, 1_u64 << 58, &[0_u32; 3][..]);
    let (id, store): (&[u8], &[u8]) = (&[0x22; 16], &[0x33; 16]);
    let partition = format!("\0p{}1", "22".repeat(16));
    let greeting = message!(1_u8, vec!["a:1", "b:1", "c:1"], 1_u8, view);
    let mut seeds = Vec::new();
    for (single, body) in Level::SINGLE_COPY.into_iter().flat_map(|l| [(l, 5), (l, LARGE_BODY)]) {
        let (level, len) = (format!("{single}_2").parse::<Level>().unwrap(), body_len(body));
        let head = |version, moves: Option<u32>| {
            ((version, level, Kind::Bytes, len, 0_u8, Some(0_u8)), moves, 7_u8, none, true)
        };
        let (value, deleted) = ((head(version, Some(0)), 0_u8), (head(version + 1, Some(0)), 1_u8));
        seeds.push(vec![
            message!(view, 3_u8, "a", value, len, level.packs(); body),
            message!(view, 4_u8, vec![("a", value), ("b", value)], true),
            message!(view, 0_u8, vec!["a", "b", "c"]),
            message!(view, 2_u8, "a", value),
            message!(view, 4_u8, vec![("b", deleted)], false),
            message!(view, 1_u8, none),
        ]);

        let lent = |redone: u8| {
            let checkpoint = Some(("/no/such/checkpoint", store, false, 2_u8, 8_u8, 8_u8));
            (
                id,
                ("b:1", store),
                "label",
                2_u8,
                level,
                redone,
                0_u8,
                false,
                false,
                checkpoint,
                Some("meta"),
            )
        };
        let block = (head(9, None), 3_u8, lent(0), 100_u8);
        let name = |version, redone| vec![("named", (head(version, Some(0)), 2_u8, lent(redone)))];
        seeds.push(vec![
            message!(view, 3_u8, partition, block, len, level.packs(); body),
            message!(view, 4_u8, vec![(&partition, block)], true),
            message!(view, 2_u8, partition, block),
            message!(view, 4_u8, name(version, u8::from(body == LARGE_BODY)), true),
            message!(view, 0_u8, vec!["named", &partition]),
            message!(view, 5_u8, vec![id]),
        ]);
    }
    // The peer has forgotten this member, and then the third.
    seeds.push(
        [
            &seeds[0][..2],
            &[message!(vec![1_u8, 0, 0], 6_u8, false), message!(vec![2_u8, 0, 1], 6_u8, true)],
        ]
        .concat(),
    );
    let check = |messages: Vec<Vec<u8>>| {
        let seed = [greeting.clone(), messages.concat()].concat();
        // A refusal is an answer too, so `run` would accept a seed that had fallen behind the format.
        let answers = exchange(&seed).unwrap();
        assert!(answers.len() == messages.len() && !answers.contains(&0), "a seed got {answers:?}");
        seed
    };
    seeds.into_iter().map(check).collect()
}
