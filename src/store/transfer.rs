//! A block's stored bytes, out to a stream and in from one, in bounded memory.

use std::{
    io::{Read, Write},
    os::{fd::AsFd, unix::fs::FileExt},
};

use super::{Content, Staged, Store, block::Block};
use crate::{
    protocol::{
        self, Computed, Item, Mode, Place, Token,
        peers::{Body, Head, Subject},
    },
    shm::Mapping,
    types::{Error, ErrorKind, Level, Result, Tier, limits::MAX_INLINE_BYTES},
};

/// Small enough to stay in the cache between its checksum and its encryption.
const PIECE_BYTES: usize = 256 << 10;

/// How much of an off-heap file is resident in the daemon at once.
const RESIDENT_PIECES: usize = 32;

impl Block {
    pub fn body(&self) -> Body {
        Body { len: self.len, packed: self.packed }
    }

    /// Writes its stored bytes, and then their checksum.
    pub fn export(&self, out: &mut dyn Write) -> Result<()> {
        let mut crc = crc32fast::Hasher::new();
        let mut write = |piece: &[u8]| {
            crc.update(piece);
            out.write_all(piece)
        };
        let mut piece = Vec::new();
        match self.offer(&mut piece)? {
            (Place::Mapped(extents), grant) => {
                let files: Vec<_> = grant.files.iter().map(|file| file.as_fd()).collect();
                let mapping = Mapping::private(&files, &extents)?;
                for (number, piece) in mapping[..self.len as usize].chunks(PIECE_BYTES).enumerate()
                {
                    write(piece)?;
                    if self.tier() == Tier::OffHeap && number % RESIDENT_PIECES == 0 {
                        mapping.evict_unwritten();
                    }
                }
            }
            (Place::Chunks(layout), grant) => {
                let mut offset = 0;
                while offset < self.len {
                    let (at, len) = layout.locate(offset, self.len);
                    piece.resize(len as usize, 0);
                    grant.files[0].read_exact_at(&mut piece, at)?;
                    write(&piece)?;
                    offset += len;
                }
            }
            _ => write(&piece)?,
        }
        out.write_all(&crc.finalize().to_le_bytes())?;
        Ok(out.flush()?)
    }
}

impl Store {
    /// Reads what [`Block::export`] wrote into a tier of the head's level. For a `visit`, which
    /// lasts only as long as one reader, any tier will do.
    ///
    /// If there is no room, nothing has been read.
    pub fn import(
        &self,
        name: &str,
        head: &Head,
        body: Body,
        visit: bool,
        input: &mut dyn Read,
    ) -> Result<Staged> {
        let level = head.meta.level;
        let is_spilled = body.packed && !level.packs();
        let mut places = vec![(level, if is_spilled { Tier::Disk } else { level.home() })];
        if visit {
            let memory = if body.packed { Level::MEMORY_ONLY_SER } else { Level::MEMORY_ONLY };
            places = [memory, Level::OFF_HEAP, Level::DISK_ONLY]
                .map(|level| (level, level.home()))
                .into();
            places.retain(|&(level, _)| !body.packed || level.packs());
        } else if level.use_disk() && places[0].1 != Tier::Disk {
            places.push((level, Tier::Disk));
        }
        let cost_ns = match head.subject {
            Subject::Partition { cost_ns, .. } if !visit => Some(cost_ns),
            _ => None,
        };
        // A visitor takes its room like any put, whatever its name.
        let name = if visit { "a value from a peer" } else { name };
        let item = |level, crc: Option<u32>| {
            let token = Token { holder: 0, serial: 0 };
            let is_droppable = cost_ns.is_some();
            let cost_ns = cost_ns.unwrap_or(0);
            let computed =
                Computed { token, revision: 0, cost_ns, is_droppable, digest: 0, ttl_ms: None };
            Item {
                name,
                mode: Mode::Computed(computed),
                level,
                kind: head.meta.kind,
                size: head.meta.size,
                rows: head.meta.rows,
                packed: body.packed,
                len: body.len,
                body: crc.map_or(protocol::Body::Inline, |crc| protocol::Body::Draft { crc }),
            }
        };
        let mut inline = None;
        let mut refusal = None;
        for (level, tier) in places {
            let staged = if body.len <= MAX_INLINE_BYTES as u64 {
                let bytes = match &mut inline {
                    Some(bytes) => bytes,
                    unread => {
                        let mut bytes = vec![0; body.len as usize];
                        input.read_exact(&mut bytes)?;
                        check(crc32fast::hash(&bytes), input)?;
                        unread.insert(bytes)
                    }
                };
                self.stage(&item(level, None), Content::Inline(bytes), 0)
            } else {
                match self.reserve(name, level, tier, body.len, cost_ns) {
                    Ok((draft, grant)) => {
                        let (draft, crc) = self.fill(draft, grant, tier, body.len, input)?;
                        return self.stage(
                            &item(level, Some(crc)),
                            Content::Draft { draft, crc },
                            0,
                        );
                    }
                    Err(error) => Err(error),
                }
            };
            match staged {
                Err(error) if error.kind() == ErrorKind::StoreFull => refusal.get_or_insert(error),
                staged => return staged,
            };
        }
        Err(refusal.expect("there is at least one place"))
    }

    fn fill(
        &self,
        mut draft: super::Draft,
        grant: super::Grant,
        tier: Tier,
        len: u64,
        input: &mut dyn Read,
    ) -> Result<(Box<super::Draft>, u32)> {
        let mut crc = crc32fast::Hasher::new();
        let mut read = |piece: &mut [u8]| input.read_exact(piece).map(|()| crc.update(piece));
        if tier == Tier::Memory {
            let files: Vec<_> = grant.files.iter().map(|file| file.as_fd()).collect();
            let mut mapping = Mapping::shared(&files, &grant.extents)?;
            mapping.populate();
            mapping[..len as usize].chunks_mut(PIECE_BYTES).try_for_each(read)?;
        } else {
            let mut buffer = vec![0; PIECE_BYTES];
            for offset in (0..len).step_by(PIECE_BYTES) {
                let piece = &mut buffer[..(len - offset).min(PIECE_BYTES as u64) as usize];
                read(piece)?;
                match grant.files.first() {
                    Some(file) => file.write_all_at(piece, offset)?,
                    None => self.write(&mut draft, piece),
                }
            }
        }
        let crc = crc.finalize();
        check(crc, input).map(|()| (Box::new(draft), crc))
    }
}

fn check(crc: u32, input: &mut dyn Read) -> Result<()> {
    let mut sent = [0; 4];
    input.read_exact(&mut sent)?;
    match crc.to_le_bytes() == sent {
        true => Ok(()),
        false => Err(Error::corrupt("what the peer sent does not match its checksum")),
    }
}
