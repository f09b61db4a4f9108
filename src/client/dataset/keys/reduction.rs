//! `reduce_by_key` in its two halves: within each partition before the shuffle, and across them
//! after it.

use std::{collections::HashSet, sync::Arc};

use arrow_array::{
    ArrayRef, Float64Array, RecordBatch,
    cast::AsArray,
    types::{Float64Type, Int64Type},
};
use arrow_schema::SchemaRef;

use super::{
    Aggregate, Aggregation,
    aggregate::{count, first_in_order, float_sum, sum},
    groups::Groups,
};
use crate::{
    client::Table,
    codec,
    types::{Context, Error, Result},
};

pub struct Reduction {
    keys: Vec<String>,
    aggregations: Vec<Aggregation>,
}

impl Reduction {
    pub fn new(keys: &[String], aggregations: &[Aggregation]) -> Result<Self> {
        let mut seen = HashSet::new();
        let mut outputs = keys.iter().chain(aggregations.iter().map(|one| &one.output));
        match outputs.find(|&name| !seen.insert(name)) {
            Some(name) => {
                Err(Error::invalid(format!("the result would have two columns named {name:?}")))
            }
            None => Ok(Self { keys: keys.to_vec(), aggregations: aggregations.to_vec() }),
        }
    }

    /// The keys, and then what each aggregation needs to go on: for a mean, a sum and a count.
    pub fn combine(&self, table: &Table) -> Result<Table> {
        let schema = table.schema();
        let input = Input::new(&schema, table.collect()?, &codec::project(&schema, &self.keys)?)?;
        let mut outputs = input.keys(&self.keys);
        for Aggregation { column, aggregate, output } in &self.aggregations {
            let (columns, groups) =
                (&input.column(codec::project(&schema, &[column])?[0]), &input.groups);
            let partial = match aggregate {
                Aggregate::Sum => sum(columns, groups),
                Aggregate::Min | Aggregate::Max => {
                    first_in_order(columns, groups, *aggregate == Aggregate::Max)
                }
                Aggregate::Count => count(columns, groups),
                Aggregate::Mean => float_sum(columns, groups),
            };
            let partial =
                partial.context(|| format!("cannot take the {aggregate} of {column:?}"))?;
            outputs.push((output.clone(), partial));
            if *aggregate == Aggregate::Mean {
                outputs.push((format!("{output}\u{1f}count"), count(columns, groups)?));
            }
        }
        table_of(outputs)
    }

    /// Takes batches that [`Self::combine`] made.
    pub fn merge(&self, schema: &SchemaRef, batches: Vec<RecordBatch>) -> Result<Table> {
        let input = Input::new(schema, batches, &Vec::from_iter(0..self.keys.len()))?;
        let mut outputs = input.keys(&self.keys);
        let mut partials = (self.keys.len()..).map(|number| input.column(number));
        let mut next = || partials.next().unwrap_or_default();
        for Aggregation { column, aggregate, output } in &self.aggregations {
            let groups = &input.groups;
            let merged = match aggregate {
                Aggregate::Sum | Aggregate::Count => sum(&next(), groups),
                Aggregate::Min | Aggregate::Max => {
                    first_in_order(&next(), groups, *aggregate == Aggregate::Max)
                }
                Aggregate::Mean => Ok(mean(&sum(&next(), groups)?, &sum(&next(), groups)?)),
            };
            outputs.push((
                output.clone(),
                merged.context(|| format!("cannot take the {aggregate} of {column:?}"))?,
            ));
        }
        table_of(outputs)
    }
}

struct Input {
    /// There is at least one.
    batches: Vec<RecordBatch>,
    groups: Groups,
}

impl Input {
    fn new(schema: &SchemaRef, mut batches: Vec<RecordBatch>, keys: &[usize]) -> Result<Self> {
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(schema.clone()));
        }
        let keys_of =
            |batch: &RecordBatch| keys.iter().map(|&key| batch.column(key).clone()).collect();
        let groups = Groups::find(&batches.iter().map(keys_of).collect::<Vec<_>>())?;
        Ok(Self { batches, groups })
    }

    fn keys(&self, names: &[String]) -> Vec<(String, ArrayRef)> {
        names.iter().cloned().zip(self.groups.keys.iter().cloned()).collect()
    }

    fn column(&self, number: usize) -> Vec<ArrayRef> {
        self.batches.iter().map(|batch| batch.column(number).clone()).collect()
    }
}

fn mean(sums: &ArrayRef, counts: &ArrayRef) -> ArrayRef {
    let (sums, counts) = (sums.as_primitive::<Float64Type>(), counts.as_primitive::<Int64Type>());
    let means = sums.iter().zip(counts).map(|(sum, count)| Some(sum? / count? as f64));
    Arc::new(means.collect::<Float64Array>())
}

fn table_of(columns: Vec<(String, ArrayRef)>) -> Result<Table> {
    let nullable = columns.into_iter().map(|(name, column)| (name, column, true));
    Ok(RecordBatch::try_from_iter_with_nullable(nullable)?.into())
}
