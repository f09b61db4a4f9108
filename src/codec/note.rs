//! A binding's note on how to rebuild the value that a table came from, such as a pandas frame.
//!
//! It is stored in the schema's metadata, and is true only of exactly those rows. So readers of the
//! table never see it there, and it is dropped from any table that is put without one.

use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};

pub(super) const KEY: &str = "blockd:note";

/// The note in a stored schema.
pub fn get(schema: &Schema) -> Option<&str> {
    schema.metadata().get(KEY).map(String::as_str)
}

/// The schema with this note, or with none.
pub fn replace(schema: &SchemaRef, note: Option<&str>) -> SchemaRef {
    if get(schema) == note {
        return schema.clone();
    }
    let mut metadata = schema.metadata().clone();
    match note {
        Some(note) => metadata.insert(KEY.to_owned(), note.to_owned()),
        None => metadata.remove(KEY),
    };
    Arc::new(Schema::new_with_metadata(schema.fields().clone(), metadata))
}
