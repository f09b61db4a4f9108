//! Checks stored copies against their checksums before any reader needs them.

use std::{os::unix::fs::FileExt, sync::Arc};

use super::{
    Store,
    block::{Block, Place},
    entry::Role,
    usage::dataset_name,
};
use crate::{
    protocol::{Report, Shown},
    types::{Damage, Error, ErrorKind, Result, Scrub, Tier},
};

/// A page ends at either, so that its caller can show progress and be interrupted.
const PAGE_ENTRIES: usize = 4096;
const PAGE_BYTES: u64 = 256 << 20;

const BUFFER_BYTES: u64 = 256 << 10;

impl Store {
    /// Checks a page of the entries before a position. Shared memory has no checksums.
    pub fn scrub(&self, before: Option<u64>) -> Report {
        let mut position = self.index.read().len().min(before.map_or(usize::MAX, |at| at as usize));
        let (end, mut page) = (position.saturating_sub(PAGE_ENTRIES), Scrub::default());
        while position > end && page.bytes < PAGE_BYTES {
            position -= 1;
            let found = self.index.read().at(position).map(|(name, at)| (name.into(), at.clone()));
            let Some::<(Box<str>, _)>((name, entry)) = found else { continue };
            for copy in entry.copies().filter(|copy| copy.tier() != Tier::Memory) {
                (page.copies, page.bytes) = (page.copies + 1, page.bytes + copy.len);
                if let Err(error) = read_through(copy) {
                    let problem = self.give_up(&name, entry.role, copy, error);
                    let of = Shown(&name).to_string();
                    page.damage.push(Damage { of, tier: copy.tier(), problem });
                }
            }
        }
        let index = self.index.read();
        let checkpoints =
            index.graph.iter().filter(|_| position == 0).filter_map(|(id, dataset)| {
                let kept = dataset.record.shape.checkpoint.clone().filter(|kept| kept.automatic)?;
                Some((format!("dataset {:?}", dataset_name(id, dataset)), kept))
            });
        Report::Scrub { page, before: position as u64, checkpoints: checkpoints.collect() }
    }

    /// Drops a copy that is known to be damaged, and says where that leaves its value.
    fn give_up(&self, name: &str, role: Role, copy: &Arc<Block>, error: Error) -> String {
        if error.kind() != ErrorKind::Corrupt {
            return format!("it cannot be read: {error}");
        }
        self.discard(name, copy, error.clone());
        let has_copy = self.index.read().get(name).is_some_and(|now| now.copies().next().is_some());
        let outcome = match role {
            _ if has_copy => "It has another copy.",
            Role::Value => "It is lost: put it again, or delete it.",
            _ => "A process that has its functions will compute it again.",
        };
        format!("{error}. {outcome}")
    }
}

fn read_through(copy: &Block) -> Result<()> {
    let (_, grant) = copy.offer(&mut Vec::new())?;
    // A read trusts an off-heap file whose time has not changed, which decay does not change.
    let (Place::File(block), [file]) = (&copy.place, &grant.files[..]) else {
        return if copy.packed { copy.check() } else { Ok(()) };
    };
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; BUFFER_BYTES as usize]);
    for offset in (0..copy.len).step_by(buffer.len()) {
        let piece = &mut buffer[..BUFFER_BYTES.min(copy.len - offset) as usize];
        file.read_exact_at(piece, offset)?;
        hasher.update(piece);
    }
    match hasher.finalize() == block.crc {
        true => Ok(()),
        false => Err(Error::corrupt("its file does not match its checksum")),
    }
}
