//! What a checkpoint holds, and where its bytes go.

use serde::Serialize;
use uuid::Uuid;

use super::{Checkpoint, manifest::part_file};
use crate::{
    codec::{ColumnUsage, container::VERSION},
    types::{Kind, Result},
};

/// The answer of [`Checkpoint::inspect`].
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The checkpoint's id.
    pub id: Uuid,
    /// The version of the format.
    pub version: u8,
    /// What it holds.
    pub kind: Kind,
    /// How many rows there are, if it is a table.
    pub rows: Option<u64>,
    /// Its size before encoding.
    pub plain_bytes: u64,
    /// The size of its part files.
    pub stored_bytes: u64,
    /// Its parts, in order.
    pub parts: Vec<PartReport>,
    /// Its columns, if it is a table.
    pub columns: Vec<ColumnReport>,
}

/// One part file.
#[derive(Clone, Debug, Serialize)]
pub struct PartReport {
    /// Its name in the checkpoint's directory.
    pub file: String,
    /// How many rows it has, if it is part of a table.
    pub rows: Option<u64>,
    /// Its size before encoding.
    pub plain_bytes: u64,
    /// The size of the file.
    pub stored_bytes: u64,
}

/// One column, over all the parts.
#[derive(Clone, Debug, Serialize)]
pub struct ColumnReport {
    /// Its name.
    pub name: String,
    /// Its Arrow type, for people to read.
    #[serde(rename = "type")]
    pub data_type: String,
    /// Every encoding that it uses.
    pub encodings: Vec<&'static str>,
    /// Its size in Arrow's buffers.
    pub plain_bytes: u64,
    /// Its size as stored.
    pub stored_bytes: u64,
}

impl Checkpoint {
    /// Describes the checkpoint from its manifest and the indexes of its parts. No values are
    /// read, so [`verify`](Self::verify) can still find damage.
    pub fn inspect(&self) -> Result<Report> {
        let rows = self.rows();
        let parts = self.manifest.parts.iter().enumerate().map(|(number, part)| PartReport {
            file: part_file(number),
            rows: rows.and(Some(part.rows)),
            plain_bytes: part.plain_bytes,
            stored_bytes: part.stored_bytes,
        });
        Ok(Report {
            id: self.id(),
            version: VERSION,
            kind: self.kind(),
            rows,
            plain_bytes: self.size(),
            stored_bytes: self.stored_bytes(),
            parts: parts.collect(),
            columns: self.columns()?,
        })
    }

    fn columns(&self) -> Result<Vec<ColumnReport>> {
        let Some(schema) = self.schema() else { return Ok(Vec::new()) };
        let mut totals = vec![ColumnUsage::default(); schema.fields().len()];
        for number in 0..self.manifest.parts.len() {
            let usage = self.table_part(number)?.usage();
            totals.iter_mut().zip(usage).for_each(|(total, usage)| total.add(usage));
        }
        let columns = schema.fields().iter().zip(totals).map(|(field, usage)| ColumnReport {
            name: field.name().clone(),
            data_type: field.data_type().to_string(),
            encodings: usage.encodings(),
            plain_bytes: usage.plain_bytes,
            stored_bytes: usage.stored_bytes,
        });
        Ok(columns.collect())
    }
}
