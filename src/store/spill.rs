//! Writes resident values to disk, for eviction and for `flush`.

use std::{
    io::{self, Write},
    sync::{Arc, atomic::Ordering},
};

use arrow_buffer::Buffer;

use super::{
    Store,
    block::Block,
    entry::Entry,
    index::Victim,
    room::Claim,
    tiers::disk::{self, Disk},
};
use crate::{
    codec::{self, Packer},
    protocol::Shown,
    shm::Mapping,
    types::{Context, ErrorKind, Kind, Result, Tier},
};

/// How much of a value the daemon has resident while it packs it.
const PIECE_BYTES: usize = 8 << 20;

/// How many entries `flush` looks at for each commit.
const FLUSH_BATCH_NAMES: usize = 4096;

/// The room on disk that is enough to spill `len` bytes, packed or not.
pub fn room_to_spill(len: u64) -> u64 {
    Disk::footprint(packed_limit(len))
}

/// Bytes that do not compress grow by their index.
fn packed_limit(len: u64) -> u64 {
    len + len / 512
}

impl Store {
    /// Takes the copies out of a tier: to disk if their level has it, and else for good.
    pub(super) fn evict(&self, tier: Tier, victims: Vec<Victim>) -> Result<()> {
        let (mut to_spill, mut to_drop) = (Vec::new(), Vec::new());
        // Room for all comes first, so that an eviction that cannot succeed takes nothing.
        for mut victim in victims {
            let spills = tier != Tier::Disk && victim.entry.meta.level.use_disk();
            match spills.then(|| self.ensure_room(&victim.name, &mut victim.entry)) {
                Some(Ok(())) => to_spill.push((victim.name, victim.entry)),
                Some(Err(error)) if victim.entry.drop_cost_ns().is_none() => return Err(error),
                _ => to_drop.push(victim),
            }
        }
        self.spill(to_spill, false)?;
        self.drop_blocks(to_drop).map(drop)
    }

    /// Reserves the room to spill an entry that has no copy on disk, unless it has that room.
    fn ensure_room(&self, name: &str, entry: &mut Entry) -> Result<()> {
        let (Some(copy), None) = (&entry.resident, &entry.disk) else { return Ok(()) };
        let bytes = room_to_spill(copy.len);
        if entry.owed.as_ref().is_some_and(|room| room.footprint() >= bytes) {
            return Ok(());
        }
        let mut room = Block::empty(&self.storage, Tier::Disk);
        let claim = Claim::new(name, entry.meta.level, bytes);
        self.grow(&mut room, bytes, Claim { cost_ns: entry.drop_cost_ns(), ..claim })?;
        entry.owed = Some(Arc::new(room));
        Ok(())
    }

    /// Makes every value that can survive a loss of power do so.
    pub fn flush(&self) -> Result<()> {
        let mut spilled = Ok(());
        let mut end = self.index.read().len();
        while end > 0 {
            let _one_spill_at_a_time = self.spilling.lock();
            let start = end.saturating_sub(FLUSH_BATCH_NAMES);
            let index = self.index.read();
            let entries = (start..end).filter_map(|position| index.at(position));
            let owing = entries.filter(|(_, entry)| entry.owed.is_some());
            let owing = owing.map(|(name, entry)| (name.into(), entry.clone())).collect();
            drop(index);
            spilled = spilled.and(self.spill(owing, true));
            end = start;
        }
        spilled.and(self.sync())
    }

    /// A value that fails to be written stays as it was, and the others go on.
    fn spill(&self, mut entries: Vec<(Box<str>, Entry)>, keep_resident: bool) -> Result<()> {
        let mut written = Ok(());
        entries.retain_mut(|(name, entry)| {
            let has_room = self.ensure_room(name, entry);
            let (Some(copy), Some(room)) = (&entry.resident, &entry.owed) else { return true };
            match has_room.and_then(|()| self.write_to_disk(entry.meta.kind, copy, room)) {
                Ok(block) => {
                    self.spills.fetch_add(1, Ordering::Relaxed);
                    entry.disk = Some(Arc::new(block));
                    return true;
                }
                Err(error) if error.kind() == ErrorKind::Corrupt => {
                    drop(self.discard(name, copy, error))
                }
                Err(error) => {
                    written = Err(error).context(|| format!("cannot write {} to disk", Shown(name)))
                }
            }
            false
        });
        self.commit(|index| {
            let changes = entries.into_iter().filter_map(|(name, spilled)| {
                let copy = spilled.resident?;
                let now =
                    index.get(&name).filter(|now| now.has(&copy) && now.meta.level.use_disk())?;
                let disk =
                    Some(now.disk.clone().or(spilled.disk.filter(|_| spilled.owed.is_some()))?);
                let resident = keep_resident.then_some(copy);
                Some((name, Some(Entry { resident, disk, owed: None, ..now.clone() })))
            });
            Ok(changes.collect())
        })?;
        written
    }

    fn write_to_disk(&self, kind: Kind, copy: &Block, room: &Block) -> Result<Block> {
        // After a start on a full disk, this records the epoch that the new block's id is in.
        self.catalog.make_writable()?;
        let (bytes, mapping) = copy.load()?;
        let output = || Output {
            disk: &self.storage.disk,
            writer: disk::Writer::new(self.storage.next_id()),
            limit: packed_limit(copy.len),
            source: mapping.as_deref(),
        };
        let may_pay = !copy.packed && (mapping.is_some() || codec::compresses(&bytes));
        // A value that will not pack, or outgrows its room, still fits as it is.
        let (output, packed) = match may_pay.then(|| pack(kind, &bytes, output())) {
            Some(Ok(output)) => (output, true),
            _ => {
                let mut output = output();
                bytes.chunks(PIECE_BYTES).try_for_each(|piece| output.write_all(piece))?;
                (output, copy.packed)
            }
        };
        let mut block = Block::empty(&self.storage, Tier::Disk);
        (block.len, block.packed) = (output.writer.len(), packed);
        let (address, footprint) = output.writer.finish(&self.storage.disk)?;
        block.take_room_from(room, footprint);
        block.place_on_disk(address, footprint);
        Ok(block)
    }
}

fn pack<'a>(kind: Kind, bytes: &Buffer, output: Output<'a>) -> Result<Output<'a>> {
    let source = output.source;
    let mut packer = Packer::new(kind, output);
    // A batch that spans two pieces would be copied whole.
    let piece_bytes = if kind == Kind::Table { bytes.len() } else { PIECE_BYTES };
    for start in (0..bytes.len()).step_by(piece_bytes.max(1)) {
        packer.push(bytes.slice_with_length(start, piece_bytes.min(bytes.len() - start)))?;
        source.inspect(|source| source.evict_unwritten());
    }
    packer.finish()
}

struct Output<'a> {
    disk: &'a Disk,
    writer: disk::Writer,
    limit: u64,
    source: Option<&'a Mapping>,
}

impl Write for Output<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let before = self.writer.len();
        if before + bytes.len() as u64 > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.writer.write(self.disk, bytes)?;
        // Pages of an off-heap file would otherwise pile up in the daemon's resident set.
        if let Some(source) = self.source.filter(|_| before >> 21 != self.writer.len() >> 21) {
            source.evict_unwritten();
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
