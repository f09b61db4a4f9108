//! Parquet files as a dataset.

use std::{
    collections::HashSet,
    fs::{File, Metadata},
    ops::Range,
    os::unix::fs::MetadataExt,
    panic::{self, AssertUnwindSafe},
    path::{self, Path, PathBuf},
    sync::Arc,
};

use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder},
    },
    errors::ParquetError,
};

use super::{
    Dataset,
    hive::{self, Constant},
    node::Operation,
};
use crate::{
    client::{Client, Table},
    codec,
    types::{Context, Error, ErrorKind, Result},
};

/// A file is split between row groups once it has this much, before decoding.
const PARTITION_BYTES: i64 = 64 << 20;
const BATCH_ROWS: usize = 128 << 10;

struct Source {
    path: PathBuf,
    stamp: Stamp,
    constants: Vec<Constant>,
}

/// Changes when a file is written to or replaced.
type Stamp = (u64, u64, i64, i64);

fn stamp(file: Metadata) -> Stamp {
    (file.ino(), file.len(), file.mtime(), file.mtime_nsec())
}

impl Client {
    /// Parquet files as a dataset, with a partition for each file or for about each 64 MiB of it.
    ///
    /// Each of `paths` is a file, a directory of them, or a pattern such as `raw/**/*.parquet`. They
    /// are listed now, and reading one that has changed since is an error. Below a directory, a name
    /// such as `year=2024` gives a column.
    pub fn read_parquet(
        &self,
        paths: &[impl AsRef<Path>],
        columns: Option<Vec<String>>,
    ) -> Result<Dataset> {
        let mut files = Vec::new();
        for given in paths {
            files.extend(expand(given.as_ref())?);
        }
        let (files, below): (Vec<_>, Vec<_>) = files.into_iter().unzip();
        let mut parts = Vec::new();
        for (path, constants) in files.iter().zip(hive::constants(&below)) {
            parts.extend(split(path, constants, columns.as_deref()).context(|| cannot_read(path))?);
        }
        let shown: Vec<_> =
            paths.iter().take(4).map(|path| path.as_ref().to_string_lossy()).collect();
        let (label, count) = (format!("read_parquet({})", shown.join(", ")), parts.len());
        let read = move |number: usize| {
            let (source, groups) = &parts[number];
            source.read(groups.clone(), columns.as_deref()).context(|| cannot_read(&source.path))
        };
        self.root(&label, count, Operation::Read(Box::new(read)))
    }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", path.display())
}

/// Each file, with its path below `given` if that is a directory.
fn expand(given: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let (text, root) = (given.to_string_lossy(), path::absolute(given)?);
    let pattern = match given.metadata() {
        Ok(found) if found.is_dir() => format!("{}/**/*.parquet", glob::Pattern::escape(&text)),
        Ok(_) => return Ok(vec![(root, PathBuf::new())]),
        Err(_) => text.clone().into_owned(),
    };
    // Hidden files are other programs' work in progress, or their notes on the real ones.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let found = glob::glob_with(&pattern, options)
        .map_err(|cause| Error::invalid(format!("{text:?} is not a pattern: {cause}")))?;
    let mut files = Vec::new();
    for path in found {
        let path = path.map_err(|cause| Error::new(ErrorKind::Io, cause.to_string()))?;
        let path = path::absolute(path)?;
        let below = path.strip_prefix(&root).map(Path::to_owned).unwrap_or_default();
        // Spark hides its own with an underscore, as in `_temporary`.
        let is_hidden = |name: &str| name.starts_with('_') && !name.contains('=');
        if !path.is_dir() && !below.iter().filter_map(|name| name.to_str()).any(is_hidden) {
            files.push((path, below));
        }
    }
    match files.is_empty() {
        true => Err(Error::new(ErrorKind::NotFound, format!("no file matches {pattern:?}"))),
        false => Ok(files),
    }
}

fn split(
    path: &Path,
    mut constants: Vec<Constant>,
    columns: Option<&[String]>,
) -> Result<Vec<(Arc<Source>, Range<usize>)>> {
    let file = File::open(path)?;
    let stamp = stamp(file.metadata()?);
    let metadata = decode(|| ArrowReaderMetadata::load(&file, Default::default()))?;
    constants.retain(|constant| metadata.schema().index_of(constant.field.name()).is_err());
    let schema = hive::append(metadata.schema(), &[], &constants)?.schema();
    columns.map(|columns| codec::project(&schema, columns)).transpose()?;
    let source = Arc::new(Source { path: path.to_owned(), stamp, constants });
    let groups = metadata.metadata().row_groups();
    let (mut parts, mut start, mut bytes) = (Vec::new(), 0, 0_i64);
    for (number, group) in groups.iter().enumerate() {
        if bytes >= PARTITION_BYTES {
            parts.push((source.clone(), start..number));
            (start, bytes) = (number, 0);
        }
        bytes = bytes.saturating_add(group.total_byte_size());
    }
    parts.push((source, start..groups.len()));
    Ok(parts)
}

impl Source {
    fn read(&self, groups: Range<usize>, columns: Option<&[String]>) -> Result<Table> {
        self.check_unchanged()?;
        let table = self.decode_groups(groups, columns);
        self.check_unchanged().and(table)
    }

    fn check_unchanged(&self) -> Result<()> {
        let what = match self.path.metadata().map(stamp) {
            Ok(now) if now == self.stamp => return Ok(()),
            Ok(_) => "has changed",
            Err(_) => "has gone",
        };
        Err(Error::invalid(format!(
            "it {what} since the dataset was made. Call read_parquet again for the files as they are now."
        )))
    }

    fn decode_groups(&self, groups: Range<usize>, columns: Option<&[String]>) -> Result<Table> {
        let file = File::open(&self.path)?;
        let builder = decode(|| ParquetRecordBatchReaderBuilder::try_new(file))?;
        let mut chosen = Vec::from_iter(0..builder.schema().fields().len());
        if let Some(columns) = columns {
            let wanted = HashSet::<&String>::from_iter(columns);
            chosen.retain(|&number| wanted.contains(builder.schema().field(number).name()));
        }
        let schema = builder.schema().project(&chosen)?;
        let mask = ProjectionMask::roots(builder.parquet_schema(), chosen);
        let builder = builder.with_row_groups(groups.collect()).with_projection(mask);
        let batches = decode(|| {
            Ok(builder.with_batch_size(BATCH_ROWS).build()?.collect::<Result<Vec<_>, _>>()?)
        })?;
        // The Parquet reader builds its arrays unchecked.
        codec::validate(&batches)?;
        // This leaves out what pandas notes of its index, which is true only of the whole file.
        let table = hive::append(&schema, &batches, &self.constants)?;
        columns.map_or(Ok(table.clone()), |columns| table.select(columns)?.load())
    }
}

/// The Parquet reader can panic on odd data.
fn decode<T>(work: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let cause = match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => "the decoder gave up".into(),
    };
    Err(Error::corrupt(format!("it is damaged, or is not Parquet ({cause})")))
}
