//! Changes to datasets and their partitions that reach other daemons.

use super::{
    Cluster,
    stage::{Holders, Load},
    write::Here,
};
use crate::{
    protocol::{
        BlockId, DatasetRequest, Mode,
        peers::{Ask, Head, Stamp},
    },
    store::Staged,
    types::{DatasetInfo, Error, Meta, Result},
};

impl Cluster {
    /// Stores a partition here, and then on as many peers as will take it.
    pub(super) fn publish_computed(&self, staged: Vec<Staged>) -> Result<usize> {
        let is_replicated = |one: &&Staged| {
            matches!(one.mode(), Mode::Computed(_) | Mode::Move { .. })
                && one.level().replication() > 1
                && BlockId::parse(one.name()).is_some()
        };
        let copies: Vec<_> = staged
            .iter()
            .filter(is_replicated)
            .map(|one| (one.name().to_owned(), one.copy()))
            .collect();
        let count = self.store.publish(staged)?;
        for (name, copy) in copies.into_iter().filter(|_| count > 0) {
            let poll = self.poll(&[&name]);
            let Some(head) = poll.own(0) else { continue };
            let wanted = usize::from(head.meta.level.replication()).min(poll.ballots.len()) - 1;
            let heads = vec![(name, head.clone())];
            let load = Load { heads: &heads, copies: &[copy], installs: false };
            let calls = self.stage(&poll, &load, wanted).calls;
            let ask = Ask::Install { heads, is_new: true };
            for mut call in calls {
                if call.ask(&poll.view, &ask).is_ok() {
                    call.finish();
                }
            }
        }
        Ok(count)
    }

    /// Passes a request to the store, and shares the name of a replicated dataset.
    pub fn change_datasets(
        &self,
        request: DatasetRequest,
    ) -> Result<(Vec<DatasetInfo>, Option<String>)> {
        let describe = |id| {
            Ok::<_, Error>(
                self.store
                    .change_datasets(DatasetRequest::Report { id, compute_ns: Vec::new() })?
                    .0,
            )
        };
        match &request {
            DatasetRequest::Describe(_) => {
                let (mut infos, meta) = self.store.change_datasets(request)?;
                self.count_copies(&mut infos);
                Ok((infos, meta))
            }
            &DatasetRequest::Open { id, .. } => {
                if self.store.spread(id).is_err() {
                    self.admit_from_origin(id)?;
                }
                self.store.change_datasets(request)
            }
            &DatasetRequest::Unpersist { id, .. } => {
                let infos = describe(id)?;
                let names = infos
                    .iter()
                    .filter(|info| info.checkpoint.is_none())
                    .flat_map(|info| &info.names);
                let is_shared = |name: &&str| self.store.sharing([*name]) == [Some(true)];
                self.delete(&names.map(String::as_str).filter(is_shared).collect::<Vec<_>>())?;
                self.store.change_datasets(request)
            }
            DatasetRequest::Commit { id, name: Some(naming), .. } => {
                let (name, infos) = (naming.name.clone(), describe(*id)?);
                if !self.store.spread(*id)?.1
                    && infos.iter().all(|info| info.level.replication() == 1)
                {
                    // A repeat must not delete what the name has been given since.
                    let names = if self.store.is_repeat(*id, naming) { &[][..] } else { &[&*name] };
                    return self.replace_shared(names, || self.store.change_datasets(request));
                }
                let poll = self.poll_to_write(&[&name]);
                self.check_writable(&poll, &[&name])?;
                let outcome = self.store.change_datasets(request)?;
                let Stamp { version, moves } = self.next_stamp();
                let own = self.store.head(&name, &self.origin);
                let shared =
                    own.filter(|own| own.moves.is_none() && own.lent().is_some()).map(|own| {
                        (
                            name,
                            Head { meta: Meta { version, ..own.meta }, moves: Some(moves), ..own },
                        )
                    });
                self.install(
                    &poll,
                    shared.into_iter().collect(),
                    Holders::default(),
                    Here::With(Vec::new()),
                )?;
                Ok(outcome)
            }
            _ => self.store.change_datasets(request),
        }
    }
}
