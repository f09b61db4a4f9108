//! What the test binaries share: Arrow's integration files, and ways to compare results.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_ipc::reader::FileReader;
use arrow_schema::SchemaRef;
use blockd::{Error, ErrorKind, Result};

pub struct Table {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl Table {
    pub fn read(reader: impl RecordBatchReader) -> Result<Self> {
        Ok(Self { schema: reader.schema(), batches: reader.collect::<Result<_, _>>()? })
    }

    pub fn reader(&self) -> impl RecordBatchReader + use<> {
        RecordBatchIterator::new(self.batches.clone().into_iter().map(Ok), self.schema.clone())
    }

    /// Boundaries between batches are not kept, so tables are compared by their rows.
    pub fn rows(&self) -> Vec<RecordBatch> {
        let rows =
            |batch: &RecordBatch| (0..batch.num_rows()).map(|at| batch.slice(at, 1)).collect();
        self.batches.iter().flat_map::<Vec<_>, _>(rows).collect()
    }

    pub fn assert_is(&self, reader: impl RecordBatchReader, what: &str) {
        let read = Self::read(reader).unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!(read.schema, self.schema, "{what}");
        for column in read.batches.iter().flat_map(RecordBatch::columns) {
            column.to_data().validate_full().unwrap();
        }
        assert!(read.rows() == self.rows(), "{what}");
    }
}

/// Arrow's integration files, which between them have every type.
pub fn gold() -> Vec<(String, Table)> {
    let gold = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/arrow-gold");
    if !gold.is_dir() {
        eprintln!("skipped: there is no {}", gold.display());
        return Vec::new();
    }
    let read = |path: PathBuf| {
        let reader = FileReader::try_new(File::open(&path).unwrap(), None).unwrap();
        (path.file_stem().unwrap().display().to_string(), Table::read(reader).unwrap())
    };
    let is_arrow = |path: &PathBuf| path.extension().is_some_and(|end| end == "arrow_file");
    let tables: Vec<_> = files(&gold).into_iter().filter(is_arrow).map(read).collect();
    assert!(!tables.is_empty());
    tables
}

pub fn files(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[track_caller]
pub fn assert_says(error: Error, kind: ErrorKind, words: &str) {
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
