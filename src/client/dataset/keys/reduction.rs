//! `reduce_by_key` in its two halves: within each partition before the shuffle, and across them
//! after it.

use std::{collections::HashSet, sync::Arc};

use arrow_array::{
    ArrayRef, Float64Array, RecordBatch,
    cast::AsArray,
    types::{Float64Type, Int64Type},
};
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};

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
        let mut outputs = input.keys.clone();
        for Aggregation { column, aggregate, output } in &self.aggregations {
            let number = codec::project(&schema, &[column])?[0];
            let (field, columns, groups) =
                (schema.field(number), &input.column(number), &input.groups);
            let partial = match aggregate {
                Aggregate::Sum => sum(columns, groups),
                Aggregate::Min | Aggregate::Max if field.dict_is_ordered() == Some(true) => {
                    Err(Error::invalid(
                        "its categories have an order of their own. Use their codes, or text.",
                    ))
                }
                Aggregate::Min | Aggregate::Max => {
                    first_in_order(columns, groups, *aggregate == Aggregate::Max)
                }
                Aggregate::Count => count(columns, groups),
                Aggregate::Mean => float_sum(columns, groups),
            };
            let partial =
                partial.context(|| format!("cannot take the {aggregate} of {column:?}"))?;
            let is_one_of_them = matches!(aggregate, Aggregate::Min | Aggregate::Max);
            outputs.push(named(output, partial, is_one_of_them.then_some(field)));
            if *aggregate == Aggregate::Mean {
                outputs.push(named(&format!("{output}\u{1f}count"), count(columns, groups)?, None));
            }
        }
        table_of(outputs)
    }

    /// Takes batches that [`Self::combine`] made.
    pub fn merge(&self, schema: &SchemaRef, batches: Vec<RecordBatch>) -> Result<Table> {
        let input = Input::new(schema, batches, &Vec::from_iter(0..self.keys.len()))?;
        let mut outputs = input.keys.clone();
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
            let merged = merged.context(|| format!("cannot take the {aggregate} of {column:?}"))?;
            outputs.push(named(output, merged, schema.field_with_name(output).ok()));
        }
        table_of(outputs)
    }
}

struct Input {
    /// There is at least one.
    batches: Vec<RecordBatch>,
    groups: Groups,
    keys: Vec<Column>,
}

impl Input {
    fn new(schema: &SchemaRef, mut batches: Vec<RecordBatch>, keys: &[usize]) -> Result<Self> {
        if batches.is_empty() {
            batches.push(RecordBatch::new_empty(schema.clone()));
        }
        let keys_of =
            |batch: &RecordBatch| keys.iter().map(|&key| batch.column(key).clone()).collect();
        let groups = Groups::find(&batches.iter().map(keys_of).collect::<Vec<_>>())?;
        let fields = keys.iter().map(|&key| schema.field(key));
        let keys = fields
            .zip(&groups.keys)
            .map(|(f, key)| named(f.name(), key.clone(), Some(f)))
            .collect();
        Ok(Self { batches, groups, keys })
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

type Column = (FieldRef, ArrayRef);

/// Values that were picked from a field keep its metadata, which is what makes a UUID or a period.
fn named(name: &str, values: ArrayRef, picked_from: Option<&Field>) -> Column {
    let source = picked_from.filter(|field| field.data_type() == values.data_type());
    let metadata = source.map(|field| field.metadata().clone()).unwrap_or_default();
    (Arc::new(Field::new(name, values.data_type().clone(), true).with_metadata(metadata)), values)
}

fn table_of(columns: Vec<Column>) -> Result<Table> {
    let (fields, columns): (Vec<_>, _) = columns.into_iter().unzip();
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?.into())
}
