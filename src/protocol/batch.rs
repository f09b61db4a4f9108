//! Lists in requests, where one byte of a frame can stand for a hundred of memory.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};

use crate::types::limits::MAX_BATCH_NAMES;

/// Keeps at most one item beyond the limit of a batch, which is enough for it to be refused.
pub fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(Bounded(PhantomData))
}

struct Bounded<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Bounded<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::with_capacity(list.size_hint().unwrap_or(0).min(MAX_BATCH_NAMES + 1));
        while let Some(item) = list.next_element()? {
            if items.len() <= MAX_BATCH_NAMES {
                items.push(item);
            }
        }
        Ok(items)
    }
}
