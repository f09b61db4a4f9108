use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_schema::SchemaRef;

use super::{
    index::{Group, Index},
    scan::Scan,
};
use crate::{
    codec::{
        ReadAt, batch_reader,
        container::{Container, Content, Owner, Summary},
        encodings::EncodingSet,
        schema,
    },
    types::{Error, Result},
};

/// A packed table, which can be read any number of times. Clones share the index.
#[derive(Clone)]
pub struct TableDecoder(Arc<Table>);

pub(super) struct Table {
    pub container: Container<Index>,
    pub schema: SchemaRef,
    /// Where each group is stored.
    pub offsets: Vec<u64>,
}

/// How one column is stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct ColumnUsage {
    /// Its size as stored.
    pub stored_bytes: u64,
    /// Its size in Arrow's buffers.
    pub plain_bytes: u64,
    encodings: EncodingSet,
}

impl ColumnUsage {
    /// The names of the encodings that it uses.
    pub fn encodings(&self) -> Vec<&'static str> {
        self.encodings.names()
    }

    /// Counts in another stretch of the same column.
    pub fn add(&mut self, other: Self) {
        self.stored_bytes = self.stored_bytes.saturating_add(other.stored_bytes);
        self.plain_bytes = self.plain_bytes.saturating_add(other.plain_bytes);
        self.encodings = self.encodings.union(other.encodings);
    }
}

impl TableDecoder {
    /// Reads and checks the index.
    pub fn open(source: Arc<dyn ReadAt>) -> Result<Self> {
        let container = Container::<Index>::open(source, Content::Table)?;
        let schema = schema::from_bytes(&container.index.schema)?;
        let groups = &container.index.groups;
        if groups.iter().any(|group| group.columns.len() != schema.fields().len()) {
            return Err(Error::corrupt("a row group does not have the columns of the schema"));
        }
        let offsets = container.offsets(groups.iter().map(Group::stored_bytes))?;
        Ok(Self(Arc::new(Table { container, schema, offsets })))
    }

    /// The schema, with all its metadata.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    /// How many rows there are.
    pub fn rows(&self) -> u64 {
        self.0.container.index.rows()
    }

    /// The size of Arrow's buffers once decoded. The flat form adds metadata and padding.
    pub fn plain_bytes(&self) -> u64 {
        self.0.container.index.plain_bytes()
    }

    /// How each column is stored, from the index alone.
    pub fn usage(&self) -> Vec<ColumnUsage> {
        let mut usage = vec![ColumnUsage::default(); self.0.schema.fields().len()];
        for group in &self.0.container.index.groups {
            for (total, column) in usage.iter_mut().zip(&group.columns) {
                for chunk in column.chunks() {
                    total.add(ColumnUsage {
                        stored_bytes: chunk.extent.len,
                        plain_bytes: chunk.plain_bytes,
                        encodings: chunk.encodings,
                    });
                }
            }
        }
        usage
    }

    /// Streams the table as validated batches, decoding in parallel in bounded memory.
    ///
    /// With a `projection`, the batches have those columns in that order, and no other column's
    /// bytes are read.
    pub fn batches(
        &self,
        projection: Option<&[usize]>,
    ) -> Result<Box<dyn RecordBatchReader + Send>> {
        let schema = schema::projected(&self.0.schema, projection)?;
        let all = || (0..schema.fields().len()).collect();
        let projection = projection.map_or_else(all, <[usize]>::to_vec);
        let mut scan = Scan::new(self.0.clone(), &projection, schema.clone());
        Ok(batch_reader(schema, move || scan.next_batch()))
    }

    pub(crate) fn identity(&self) -> (Option<Owner>, Summary) {
        let Container { owner, source, .. } = &self.0.container;
        let (rows, plain_bytes) = (self.rows(), self.plain_bytes());
        (*owner, Summary { rows, plain_bytes, stored_bytes: source.size() })
    }
}
