//! Datasets that have no parent.

use std::sync::Arc;

use super::{
    Dataset,
    node::{Node, Operation, Recipe},
};
use crate::{
    client::{Client, Table},
    types::{BoxError, Result, limits::check_partitions},
};

impl Client {
    pub(super) fn root(
        &self,
        label: &str,
        partitions: usize,
        operation: Operation,
    ) -> Result<Dataset> {
        let recipe = Recipe { parents: Vec::new(), operation };
        Ok(Dataset(Arc::new(Node::new(self, label, check_partitions(partitions)?, Some(recipe)))))
    }

    /// A dataset whose partitions are what `read` gives for each number.
    pub fn source<T: Into<Table>>(
        &self,
        partitions: usize,
        read: impl Fn(usize) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Result<Dataset> {
        let read = move |number, _| read(number).map(Into::into);
        self.root("source", partitions, Operation::Function(Box::new(read)))
    }

    /// A table's rows, in order, in partitions of equal length. It stays in this process's memory.
    #[allow(clippy::wrong_self_convention, reason = "it is named for its source, as in Python")]
    pub fn from_table(&self, table: impl Into<Table>, partitions: usize) -> Result<Dataset> {
        let table = table.into().into_loaded()?;
        let (schema, batches, rows) = (table.schema(), table.collect()?, u128::from(table.rows()));
        let mut ends = Vec::with_capacity(batches.len());
        batches.iter().for_each(|batch| ends.push(ends.last().unwrap_or(&0) + batch.num_rows()));
        let read = move |number: usize| {
            let [start, end] =
                [number, number + 1].map(|n| (rows * n as u128 / partitions as u128) as usize);
            let first = ends.partition_point(|&batch_end| batch_end <= start);
            let slices =
                batches[first..].iter().zip(&ends[first..]).map_while(|(batch, &batch_end)| {
                    let batch_start = batch_end - batch.num_rows();
                    let (from, to) = (start.max(batch_start), end.min(batch_end));
                    (batch_start < end).then(|| batch.slice(from - batch_start, to - from))
                });
            Ok(Table::loaded(schema.clone(), slices.collect()))
        };
        self.root("from_table", partitions, Operation::Read(Box::new(read)))
    }
}
