//! The manifest: what a checkpoint holds, and which parts it has.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    codec::{
        ReadAt,
        container::{Container, Content, Owner, Summary, Writer},
        schema,
    },
    types::{Error, Kind, Result},
};

pub const MANIFEST_FILE: &str = "manifest";
pub const PART_PREFIX: &str = "part-";

/// A kind is stored as its place here.
const KINDS: [Kind; 5] = [Kind::Bytes, Kind::Table, Kind::Text, Kind::Array, Kind::Object];

pub fn part_file(number: usize) -> String {
    format!("{PART_PREFIX}{number:05}")
}

#[derive(Debug)]
pub struct Manifest {
    pub id: Uuid,
    pub kind: Kind,
    /// Present if the kind is a table.
    pub schema: Option<SchemaRef>,
    pub parts: Vec<Summary>,
}

/// The order of the fields is part of the format.
#[derive(Serialize, Deserialize)]
struct Index {
    id: [u8; 16],
    kind: usize,
    schema: Option<Vec<u8>>,
    parts: Vec<Summary>,
}

impl Manifest {
    /// For a new checkpoint, which has no parts yet.
    pub fn new(kind: Kind, schema: Option<SchemaRef>) -> Self {
        Self { id: Uuid::new_v4(), kind, schema, parts: Vec::new() }
    }

    /// What the part with this number carries, to show that it belongs here.
    pub fn owner(&self, part: usize) -> Owner {
        Owner { checkpoint: self.id.into_bytes(), part: part as u64 }
    }

    pub fn total(&self, figure: impl Fn(&Summary) -> u64) -> u64 {
        self.parts.iter().map(figure).fold(0, u64::saturating_add)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let kind = KINDS.iter().position(|&kind| kind == self.kind);
        let index = Index {
            id: self.id.into_bytes(),
            kind: kind.ok_or_else(|| Error::invalid(format!("the format has no {}", self.kind)))?,
            schema: self.schema.as_deref().map(schema::to_bytes),
            parts: self.parts.clone(),
        };
        Ok(Writer::new(Vec::new()).finish(Content::Manifest, None, &index)?.0)
    }

    pub fn read(source: Arc<dyn ReadAt>) -> Result<Self> {
        let container = Container::<Index>::open(source, Content::Manifest)?;
        container.offsets(std::iter::empty())?;
        let Index { id, kind, schema, parts } = container.index;
        let kind = KINDS.get(kind).filter(|&&kind| (kind == Kind::Table) == schema.is_some());
        Ok(Self {
            id: Uuid::from_bytes(id),
            kind: *kind.ok_or_else(|| Error::corrupt("the kind of value is malformed"))?,
            schema: schema.as_deref().map(schema::from_bytes).transpose()?,
            parts,
        })
    }
}
