//! A dataset's partitions one after another, in bounded memory.

use std::{collections::VecDeque, ops::Range};

use arrow_array::RecordBatchReader;
use arrow_schema::SchemaRef;

use super::{Dataset, action::came_out_different, evaluate::Want};
use crate::{client::Table, codec, types::Result};

/// The iterator of [`Dataset::iter_partitions`]. It ends after an error.
pub struct Partitions {
    dataset: Dataset,
    want: Want,
    unread: Range<u32>,
    ready: VecDeque<Table>,
    /// What has been handed out cannot be taken back, so this must not change.
    redone: Option<u64>,
}

impl Partitions {
    pub(super) fn new(dataset: Dataset, want: Want) -> Self {
        let unread = 0..dataset.0.partitions;
        Self { dataset, want, unread, ready: VecDeque::new(), redone: None }
    }

    fn read_some(&mut self) -> Result<()> {
        let Range { start, end } = std::mem::take(&mut self.unread);
        let at_once = if self.want == Want::Handle { 1 } else { self.dataset.0.client.threads() };
        let stop = end.min(start.saturating_add(at_once as u32));
        let (tables, redone) = match start {
            0 => self.dataset.run(start..stop, self.want, |_, table| Ok(table))?,
            _ => self.dataset.run_more(start..stop, self.want)?,
        };
        if *self.redone.get_or_insert(redone) != redone {
            return Err(came_out_different(&self.dataset.0));
        }
        (self.ready, self.unread) = (tables.into(), stop..end);
        Ok(())
    }
}

impl Iterator for Partitions {
    type Item = Result<Table>;

    fn next(&mut self) -> Option<Result<Table>> {
        if self.ready.is_empty()
            && !self.unread.is_empty()
            && let Err(error) = self.read_some()
        {
            return Some(Err(error));
        }
        self.ready.pop_front().map(Ok)
    }
}

impl Dataset {
    /// Its schema and its number of rows, and how often it has been redone.
    pub(in crate::client) fn survey(&self) -> Result<(SchemaRef, u64, u64)> {
        let survey = |_, table: Table| Ok((table.schema(), table.rows()));
        let (parts, redone) = self.run(0..self.0.partitions, Want::Handle, survey)?;
        let schema = codec::unify(parts.iter().map(|(schema, rows)| (schema, *rows)))?;
        Ok((schema, parts.iter().map(|(_, rows)| rows).sum(), redone))
    }

    /// Streams it with the `schema` that a survey found, less the columns outside `projection`.
    pub(in crate::client) fn scan(
        &self,
        schema: SchemaRef,
        projection: Option<Vec<usize>>,
        redone: u64,
    ) -> Box<dyn RecordBatchReader + Send> {
        let mut partitions =
            Partitions { redone: Some(redone), ..Partitions::new(self.clone(), Want::Handle) };
        let mut current: Option<Box<dyn RecordBatchReader + Send>> = None;
        codec::batch_reader(schema.clone(), move || {
            loop {
                if let Some(batch) = current.as_mut().and_then(Iterator::next) {
                    return codec::conform(&batch?, &schema).map(Some);
                }
                let Some(table) = partitions.next().transpose()? else { return Ok(None) };
                current = match (table.rows(), &projection) {
                    (0, _) => None,
                    (_, Some(columns)) => Some(table.project(columns)?.batches()?),
                    (_, None) => Some(table.batches()?),
                };
            }
        })
    }
}
