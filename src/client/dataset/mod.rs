//! Lazy datasets, which are read from the store, then from a checkpoint, and only then computed.

mod action;
mod checkpoints;
mod evaluate;
#[cfg(feature = "parquet")]
mod hive;
mod keys;
mod lineage;
mod node;
mod outputs;
#[cfg(feature = "parquet")]
mod parquet;
mod persist;
mod picture;
mod scan;
mod sharing;
mod shuffle;
mod sources;
mod spread;

use std::{fmt, sync::Arc};

pub use checkpoints::CheckpointOptions;
pub use keys::{Aggregate, Aggregation};
pub use lineage::{Lineage, Step};
pub use persist::PersistOptions;
pub use scan::Partitions;
use uuid::Uuid;

use self::{
    evaluate::Want,
    node::{Node, Operation, Recipe},
    shuffle::Shuffle,
};
use super::{Client, Table};
use crate::types::{
    BoxError, Error, Result,
    limits::{check_parents, check_partitions},
};

/// A table in partitions, with the way to compute each. Clones are handles on the same dataset.
///
/// Transformations compute nothing. A function must give the same partition each time that it is
/// called with the same input, because it is called again for whatever is lost.
///
/// ```
/// # let _daemon = include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/common/example_daemon.rs"));
/// use std::sync::Arc;
///
/// use arrow_array::{Int64Array, RecordBatch};
/// use blockd::{Aggregate, Client};
///
/// let digits = Client::connect()?.source(8, |number| {
///     let last_digits = (0..1000).map(|row| (number as i64 * row) % 10);
///     let digit = Arc::new(Int64Array::from_iter_values(last_digits));
///     Ok(RecordBatch::try_from_iter([("digit", digit.clone() as _), ("n", digit as _)])?)
/// })?;
/// let counts = digits.reduce_by_key(&["digit"], &[Aggregate::Count.of("n")], 2)?.cache()?;
/// assert_eq!(counts.count()?, 10);
/// println!("{}", counts.lineage()?);
/// # Ok::<(), blockd::Error>(())
/// ```
#[derive(Clone)]
pub struct Dataset(Arc<Node>);

impl Dataset {
    fn derive(
        &self,
        label: &str,
        partitions: u32,
        others: &[Self],
        operation: Operation,
    ) -> Result<Self> {
        let client = &self.0.client;
        if let Some(other) = others.iter().find(|other| other.0.client.socket() != client.socket())
        {
            return Err(Error::invalid(format!(
                "cannot combine datasets of two daemons, at {} and {}",
                client.socket().display(),
                other.0.client.socket().display()
            )));
        }
        let parents = [self].into_iter().chain(others).map(|parent| parent.0.clone()).collect();
        Ok(Self(Arc::new(Node::new(
            client,
            label,
            partitions,
            Some(Recipe { parents, operation }),
        ))))
    }

    /// Sets what the lineage and errors call it. Do this before its first use.
    pub fn with_label(self, label: &str) -> Self {
        self.0.relabel(label);
        self
    }

    /// Tells it from every other dataset.
    pub fn id(&self) -> Uuid {
        self.0.id
    }

    /// The client that made it.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// How many partitions it has.
    pub fn partitions(&self) -> usize {
        self.0.partitions as usize
    }

    /// Applies a function to each partition.
    pub fn map_partitions<T: Into<Table>>(
        &self,
        function: impl Fn(Table) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Self {
        let apply =
            move |_, mut inputs: Vec<Table>| function(inputs.swap_remove(0)).map(Into::into);
        (self.derive(
            "map_partitions",
            self.0.partitions,
            &[],
            Operation::Function(Box::new(apply)),
        ))
        .expect("there is no other dataset to disagree with")
    }

    /// Applies a function to each partition and the one of `other` that has the same number.
    pub fn zip_partitions<T: Into<Table>>(
        &self,
        other: &Self,
        function: impl Fn(Table, Table) -> Result<T, BoxError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let (ours, theirs) = (self.0.partitions, other.0.partitions);
        if ours != theirs {
            return Err(Error::invalid(format!(
                "cannot zip {ours} partitions with {theirs}. Shuffle both into the same number."
            )));
        }
        let apply = move |_, mut inputs: Vec<Table>| {
            let second = inputs.swap_remove(1);
            function(inputs.swap_remove(0), second).map(Into::into)
        };
        let others = std::slice::from_ref(other);
        self.derive("zip_partitions", ours, others, Operation::Function(Box::new(apply)))
    }

    /// Its partitions, and then those of the others.
    pub fn union(&self, others: &[Self]) -> Result<Self> {
        check_parents(others.len() + 1)?;
        let (mut firsts, mut total) = (Vec::new(), 0);
        for parent in [self].into_iter().chain(others) {
            firsts.push(total);
            total = check_partitions(total as usize + parent.partitions())?;
        }
        self.derive("union", total, others, Operation::Union(firsts))
    }

    /// Moves rows so that those with equal `keys` are in one partition. Which one depends only on
    /// the keys' values and on `partitions`, so two shuffled datasets can be zipped.
    pub fn shuffle(&self, keys: &[impl AsRef<str>], partitions: usize) -> Result<Self> {
        self.regroup("shuffle", keys, None, partitions)
    }

    /// One row for each value of `keys`, in the partition that [`Self::shuffle`] gives it.
    pub fn reduce_by_key(
        &self,
        keys: &[impl AsRef<str>],
        aggregations: &[Aggregation],
        partitions: usize,
    ) -> Result<Self> {
        self.regroup("reduce_by_key", keys, Some(aggregations), partitions)
    }

    fn regroup(
        &self,
        what: &str,
        keys: &[impl AsRef<str>],
        aggregations: Option<&[Aggregation]>,
        partitions: usize,
    ) -> Result<Self> {
        let keys: Vec<_> = keys.iter().map(|key| key.as_ref().to_owned()).collect();
        let (label, partitions) =
            (format!("{what}({})", keys.join(", ")), check_partitions(partitions)?);
        let shuffle = Shuffle::new(keys, aggregations, partitions)?;
        self.derive(&label, partitions, &[], Operation::Shuffle(shuffle))
    }

    /// All its partitions, in order, as one table.
    pub fn collect(&self) -> Result<Table> {
        Table::concat(&self.run(0..self.0.partitions, Want::Batches, |_, table| Ok(table))?.0)
    }

    /// How many rows it has.
    pub fn count(&self) -> Result<u64> {
        Ok(self.run(0..self.0.partitions, Want::Rows, |_, table| Ok(table.rows()))?.0.iter().sum())
    }

    /// One partition. Nothing is computed that it does not need.
    pub fn partition(&self, number: usize) -> Result<Table> {
        let number = self.check_number(number)?;
        Ok(self.run(number..number + 1, Want::Batches, |_, table| Ok(table))?.0.swap_remove(0))
    }

    fn check_number(&self, number: usize) -> Result<u32> {
        match self.partitions() {
            count if number < count => Ok(number as u32),
            count => {
                Err(Error::invalid(format!("there is no partition {number}: there are {count}")))
            }
        }
    }

    /// Its partitions as one table, which reads them one at a time at each scan.
    pub fn table(&self) -> Result<Table> {
        Table::of_dataset(self.clone())
    }

    /// Its partitions in order, computed a few at a time.
    pub fn iter_partitions(&self) -> Partitions {
        Partitions::new(self.clone(), Want::Batches)
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({:?}, {} partitions)", self.0.title(), self.0.partitions)
    }
}
