//! The one schema of several files.

use std::{path::Path, sync::Arc};

use arrow_schema::{Field, FieldRef, Schema, SchemaRef};
use blockd::{Error, Result};

use crate::input;

/// The columns must agree, but one may be nullable in only some files. The table's own metadata
/// is that of the `first` file.
pub fn merge(so_far: &Schema, first: &Path, next: &Schema) -> Result<SchemaRef> {
    let (ours, theirs) = (so_far.fields(), next.fields());
    let fields = (0..ours.len().max(theirs.len())).map(|at| {
        merge_field(at, ours.get(at), theirs.get(at), &input::label(first)).map_err(|difference| {
            Error::invalid(format!(
                "{difference}. Give the files the same columns, or import them under separate names."
            ))
        })
    });
    let fields = fields.collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(Schema::new_with_metadata(fields, so_far.metadata().clone())))
}

fn merge_field(
    at: usize,
    ours: Option<&FieldRef>,
    theirs: Option<&FieldRef>,
    first: &str,
) -> Result<Field, String> {
    let Some((ours, theirs)) = ours.zip(theirs).filter(|(a, b)| a.name() == b.name()) else {
        let name = |field: Option<&FieldRef>| {
            field.map_or("missing".into(), |field| format!("{:?}", field.name()))
        };
        return Err(format!(
            "column {} is {} here, but {} in {first}",
            at + 1,
            name(theirs),
            name(ours)
        ));
    };
    let (name, here, there) = (ours.name(), theirs.data_type(), ours.data_type());
    if here != there {
        return Err(format!("column {name:?} is {here} here, but {there} in {first}"));
    }
    // Metadata can give the values their meaning, as it does for an extension type.
    if ours.metadata() != theirs.metadata() {
        return Err(format!("column {name:?} has other metadata here than in {first}"));
    }
    Ok(Field::clone(ours).with_nullable(ours.is_nullable() || theirs.is_nullable()))
}
