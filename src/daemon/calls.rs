//! Turns requests into calls on the store, and keeps what a client holds between them.

use std::{collections::VecDeque, io, iter, mem, sync::Arc, time::Duration};

use super::{link::Link, server::Server};
use crate::{
    protocol::{Body, Caller, Item, Place, RESTING_BUFFER_BYTES, Reply, Request},
    store::{Content, Draft, Grant, Held, ReadAhead, Staged},
    types::{
        Error, Result,
        limits::{BATCH_FRAME_BYTES, MAX_INLINE_BYTES, check_batch_len, check_batch_name_bytes},
    },
};

/// A longer wait is several requests, so that a dead waiter is soon noticed.
const MAX_WAIT: Duration = Duration::from_millis(500);

/// Bounds a reply whose values are empty or missing.
const MAX_REPLY_VALUES: usize = 2048;

pub struct Calls {
    pub server: Arc<Server>,
    caller: Caller,
    payload: Vec<u8>,
    holdings: Holdings,
}

#[derive(Default)]
struct Holdings {
    draft: Option<Box<Draft>>,
    staged: Vec<Staged>,
    staged_name_bytes: usize,
    /// The part of a snapshot that has not been sent.
    unsent: VecDeque<(Box<str>, Result<Held>)>,
}

impl Calls {
    pub fn new(server: Arc<Server>, caller: Caller) -> Self {
        server.callers.add(caller);
        Self { server, caller, payload: Vec::new(), holdings: Holdings::default() }
    }

    pub fn answer(&mut self, request: Request, payload: &[u8], link: &mut Link) -> io::Result<()> {
        let (server, holdings) = (&self.server, &mut self.holdings);
        let store = &server.store;
        let mut grant = Grant::default();
        let mut granted = |new: Grant| {
            grant.files = new.files;
            Reply::Granted(new.extents)
        };
        self.payload.clear();
        let reply = match request {
            Request::Get { names, wait_ms } => self.get(&names, wait_ms, &mut grant),
            Request::Next => {
                let mut unsent = mem::take(&mut holdings.unsent);
                let reply = self.offer(iter::from_fn(|| unsent.pop_front()), &mut grant);
                self.holdings.unsent = unsent;
                Ok(reply)
            }
            Request::Check { name, version } => store.check(name, version).map(|()| Reply::Done),
            Request::Put { items, commit } => self
                .put(&items, payload, commit)
                .inspect_err(|_| self.holdings = Holdings::default()),
            Request::Reserve { name, level, tier, bytes, cost_ns } => {
                holdings.draft = None;
                store.reserve(name, level, tier, bytes, cost_ns).map(|(draft, grant)| {
                    holdings.draft = Some(Box::new(draft));
                    granted(grant)
                })
            }
            Request::Extend { bytes } => {
                holdings.draft().and_then(|draft| store.extend(draft, bytes)).map(granted)
            }
            Request::Review => holdings.draft().and_then(|draft| store.review(draft)).map(granted),
            Request::Write => {
                if let Some(draft) = &mut holdings.draft {
                    store.write(draft, payload);
                }
                return Ok(());
            }
            Request::Reset => {
                *holdings = Holdings::default();
                Ok(Reply::Done)
            }
            Request::Delete { names } => check_batch_len(names.len())
                .and_then(|()| server.delete(&names))
                .map(|count| Reply::Changed(count as u64)),
            Request::Relevel { name, level } => server
                .relevel(name, level)
                .map(|done| if done { Reply::Done } else { Reply::NeedsCopy }),
            Request::Info { name } => server.info(name).map(|info| Reply::Infos(vec![info])),
            Request::List { prefix, after } => server.list(prefix, after).map(Reply::Infos),
            Request::Names { prefix, after } => server.names(prefix, after).map(Reply::Names),
            Request::Stats => Ok(Reply::Stats(Box::new(store.stats()))),
            Request::Flush => store.flush().map(|()| Reply::Done),
            Request::Join { holder } => store
                .join(holder)
                .map(|lock| granted(Grant { files: vec![Arc::new(lock)], extents: Vec::new() })),
            Request::Joined { holder } => store.living.check(holder).map(|()| Reply::Done),
            Request::Look { name, token, wait_ms } => {
                server.look(name, token, wait(wait_ms)).map(|found| match found {
                    Ok(held) => self.offer(iter::once((name, Ok(held))), &mut grant),
                    Err(miss) => Reply::Missing(Box::new(miss)),
                })
            }
            Request::Unclaim { name, token } => {
                store.end_claim(name, token);
                Ok(Reply::Done)
            }
            Request::Datasets(request) => {
                server.change_datasets(request).map(|(infos, meta)| Reply::Datasets(infos, meta))
            }
            Request::Locate { id, first } => server.locate(id, first).map(Reply::Locations),
            Request::Peers => server.peers().map(Reply::Peers),
            Request::ForgetPeer { address } => server.forget_peer(address).map(|()| Reply::Done),
            Request::Inquire(inquiry) => {
                server.report(inquiry, self.caller).map(Box::new).map(Reply::Report)
            }
            Request::Stop => match store.close() {
                Ok(()) => {
                    let sent = link.send_on_socket(&Reply::Done);
                    self.server.stopped.notify_one();
                    return sent;
                }
                Err(error) => Err(error),
            },
        };
        link.reply(&reply.unwrap_or_else(Reply::Failed), &self.payload, &grant)?;
        if self.payload.capacity() > RESTING_BUFFER_BYTES {
            self.payload = Vec::new();
        }
        Ok(())
    }

    fn get(&mut self, names: &[&str], wait_ms: u32, grant: &mut Grant) -> Result<Reply> {
        check_batch_len(names.len())?;
        let mut snapshot = names.iter().copied().zip(self.server.snapshot(names, wait(wait_ms)));
        let reply = self.offer(&mut snapshot, grant);
        self.holdings.unsent = snapshot.map(|(name, held)| (name.into(), held)).collect();
        Ok(reply)
    }

    /// Takes values until the frame is full, or one is not inline.
    fn offer(
        &mut self,
        snapshot: impl Iterator<Item = (impl AsRef<str>, Result<Held>)>,
        grant: &mut Grant,
    ) -> Reply {
        let mut values = Vec::with_capacity(snapshot.size_hint().0.min(MAX_REPLY_VALUES));
        // Growing it by steps would copy most of a batch once more.
        if values.capacity() > 1 {
            self.payload.reserve(BATCH_FRAME_BYTES + MAX_INLINE_BYTES);
        }
        let mut ahead = ReadAhead::default();
        for (name, held) in snapshot.take(MAX_REPLY_VALUES) {
            let (name, mut is_last) = (name.as_ref(), false);
            values.push(held.and_then(|mut held| {
                let (found, files) =
                    self.server.store.offer(name, &mut held, &mut self.payload, &mut ahead)?;
                is_last = !matches!(found.place, Place::Inline);
                *grant = files;
                Ok(found)
            }));
            if is_last || self.payload.len() >= BATCH_FRAME_BYTES {
                break;
            }
        }
        Reply::Values(values)
    }

    fn put(&mut self, items: &[Item], mut payload: &[u8], commit: bool) -> Result<Reply> {
        let (store, holdings) = (&self.server.store, &mut self.holdings);
        check_batch_len(holdings.staged.len() + items.len())?;
        holdings.staged_name_bytes += items.iter().map(|item| item.name.len()).sum::<usize>();
        check_batch_name_bytes(holdings.staged_name_bytes)?;
        let together = store.stage_together(items, payload, self.caller.uid).unwrap_or_default();
        let singly = &items[together.len()..];
        holdings.staged.extend(together);
        for item in singly {
            let content = match item.body {
                Body::Inline => {
                    let bytes = payload.split_off(..item.len as usize);
                    Content::Inline(bytes.ok_or_else(|| {
                        Error::invalid("malformed frame: its payload is too short")
                    })?)
                }
                Body::Draft { crc } => {
                    Content::Draft { draft: holdings.draft.take().ok_or_else(no_draft)?, crc }
                }
            };
            holdings.staged.push(store.stage(item, content, self.caller.uid)?);
        }
        if !commit {
            return Ok(Reply::Done);
        }
        Ok(Reply::Changed(self.server.publish(mem::take(holdings).staged)? as u64))
    }
}

impl Drop for Calls {
    fn drop(&mut self) {
        self.server.callers.remove(self.caller);
    }
}

impl Holdings {
    fn draft(&mut self) -> Result<&mut Draft> {
        self.draft.as_deref_mut().ok_or_else(no_draft)
    }
}

fn wait(wait_ms: u32) -> Duration {
    Duration::from_millis(wait_ms.into()).min(MAX_WAIT)
}

fn no_draft() -> Error {
    Error::invalid("this connection has no draft")
}
