//! What the targets in `fuzz/` need of a checkpoint's insides. It is no part of the API.

use std::{fmt::Debug, sync::Arc};

use arrow_schema::SchemaRef;
use uuid::Uuid;

use super::manifest::Manifest;
use crate::{
    codec::ReadAt,
    types::{Kind, Result},
};

/// What a manifest says, and the result of writing it again.
pub fn read_manifest(source: Arc<dyn ReadAt>) -> Result<(impl Debug + PartialEq, Result<Vec<u8>>)> {
    let manifest = Manifest::read(source)?;
    let written = manifest.to_bytes();
    Ok(((manifest.id, manifest.kind, manifest.schema, manifest.parts), written))
}

/// The manifest of a table with no parts.
pub fn write_manifest(schema: SchemaRef) -> Result<Vec<u8>> {
    Manifest { id: Uuid::nil(), ..Manifest::new(Kind::Table, Some(schema)) }.to_bytes()
}
