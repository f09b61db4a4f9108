//! Reads a checkpoint, one part at a time.

use std::{
    io::{self, BufReader, Read},
    path::Path,
    sync::Arc,
};

use arrow_array::RecordBatchReader;
use arrow_schema::SchemaRef;
use uuid::Uuid;

use super::{
    directory::{self, Directory},
    manifest::{MANIFEST_FILE, Manifest, PART_PREFIX, part_file},
};
use crate::{
    codec::{
        self, BytesDecoder, ReadAt, TableDecoder,
        container::{Owner, Summary},
        schema,
    },
    types::{Context, Error, Kind, Result},
};

/// How much is decoded at once for a caller who reads in small pieces.
const READ_BYTES: u64 = 8 << 20;

/// A committed checkpoint. It holds no file open, and is cheap to clone.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    directory: Arc<dyn Directory>,
    pub(super) manifest: Arc<Manifest>,
}

impl Checkpoint {
    pub(super) fn new(directory: Arc<dyn Directory>, manifest: Manifest) -> Self {
        Self { directory, manifest: Arc::new(manifest) }
    }

    /// Reads the manifest, and checks that each part is there and has the right size.
    ///
    /// A path that does not exist is [`NotFound`](crate::ErrorKind::NotFound). Something that is
    /// not a checkpoint, or is one of a newer version, is [`Invalid`](crate::ErrorKind::Invalid).
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            let directory = directory::at(path)?;
            let files = directory.list()?;
            if !files.contains_key(MANIFEST_FILE) {
                return Err(match files.keys().any(|name| name.starts_with(PART_PREFIX)) {
                    true => Error::corrupt(
                        "it has parts but no manifest, so it is unfinished or damaged. \
                         If nothing is writing it, delete it and write it again.",
                    ),
                    false => {
                        Error::invalid("the directory is not a checkpoint: it has no manifest")
                    }
                });
            }
            let manifest = directory.open(MANIFEST_FILE).and_then(Manifest::read);
            let manifest = manifest.context(|| MANIFEST_FILE)?;
            for (number, part) in manifest.parts.iter().enumerate() {
                let (name, expected) = (part_file(number), part.stored_bytes);
                let size = *files.get(&name).ok_or_else(directory::missing).context(|| &name)?;
                if size != expected {
                    return Err(Error::corrupt(format!("{name} has {size} bytes, not {expected}")));
                }
            }
            Ok(Self::new(directory.into(), manifest))
        };
        open().context(|| format!("cannot open the checkpoint {}", path.display()))
    }

    /// Its directory, as an absolute path or an `s3://` URL.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Tells this checkpoint from any other, even one written later at the same path.
    pub fn id(&self) -> Uuid {
        self.manifest.id
    }

    /// What it holds.
    pub fn kind(&self) -> Kind {
        self.manifest.kind
    }

    /// How many rows there are, if it is a table.
    pub fn rows(&self) -> Option<u64> {
        (self.kind() == Kind::Table).then(|| self.manifest.total(|part| part.rows))
    }

    pub(crate) fn rows_in(&self, partitions: &[usize]) -> u64 {
        partitions
            .iter()
            .map(|&number| self.manifest.parts[number].rows)
            .fold(0, u64::saturating_add)
    }

    /// Its size before encoding. For a table that is the size of Arrow's buffers, to which the
    /// flat form adds metadata and padding.
    pub fn size(&self) -> u64 {
        self.manifest.total(|part| part.plain_bytes)
    }

    /// The size of its part files.
    pub fn stored_bytes(&self) -> u64 {
        self.manifest.total(|part| part.stored_bytes)
    }

    /// The schema, if it is a table.
    pub fn schema(&self) -> Option<SchemaRef> {
        self.manifest.schema.clone()
    }

    /// How many partitions there are. Each is a part file.
    pub fn partitions(&self) -> usize {
        self.manifest.parts.len()
    }

    /// Streams a table as validated batches. With a `projection`, only those columns are read.
    pub fn batches(
        &self,
        projection: Option<&[usize]>,
    ) -> Result<Box<dyn RecordBatchReader + Send>> {
        self.batches_of((0..self.partitions()).collect(), projection)
    }

    /// As [`Self::batches`], but only these partitions are read, in this order.
    pub fn batches_of(
        &self,
        partitions: Vec<usize>,
        projection: Option<&[usize]>,
    ) -> Result<Box<dyn RecordBatchReader + Send>> {
        let schema = self.schema().ok_or_else(|| self.wrong_kind("a table"))?;
        let schema = schema::projected(&schema, projection)?;
        let (checkpoint, projection) = (self.clone(), projection.map(<[usize]>::to_vec));
        if let Some(number) = partitions.iter().find(|&&number| number >= self.partitions()) {
            let (path, count) = (self.path().display(), self.partitions());
            return Err(Error::invalid(format!(
                "{path} has no partition {number}: it has {count}"
            )));
        }
        let mut unread = partitions.into_iter();
        let mut current: Option<(usize, Box<dyn RecordBatchReader + Send>)> = None;
        Ok(codec::batch_reader(schema, move || {
            loop {
                if let Some((number, batches)) = &mut current
                    && let Some(batch) = batches.next()
                {
                    return batch.map(Some).context(|| checkpoint.reading(*number));
                }
                let Some(number) = unread.next() else { return Ok(None) };
                let batches = checkpoint.table_part(number)?.batches(projection.as_deref())?;
                current = Some((number, batches));
            }
        }))
    }

    /// Streams the bytes of any kind but a table.
    pub fn reader(&self) -> Result<Box<dyn Read + Send>> {
        if self.kind() == Kind::Table {
            return Err(self.wrong_kind("bytes"));
        }
        let parts = PartsReader { checkpoint: self.clone(), number: 0, part: None, position: 0 };
        Ok(Box::new(BufReader::with_capacity(self.size().clamp(1, READ_BYTES) as usize, parts)))
    }

    /// Reads and decodes everything, the manifest included. The error says where the damage is.
    pub fn verify(&self) -> Result<()> {
        let path = self.path();
        if Self::open(path)?.id() != self.id() {
            return Err(Error::corrupt(format!("{} is now another checkpoint", path.display())));
        }
        if self.kind() == Kind::Table {
            return self.batches(None)?.try_for_each(|batch| Ok(batch.map(drop)?));
        }
        io::copy(&mut self.reader()?, &mut io::sink())?;
        Ok(())
    }

    pub(super) fn table_part(&self, number: usize) -> Result<TableDecoder> {
        let open = || {
            let part = TableDecoder::open(self.directory.open(&part_file(number))?)?;
            self.check_part(number, part.identity())?;
            if Some(part.schema()) != self.schema() {
                return Err(Error::corrupt("its schema is not the one in the manifest"));
            }
            Ok(part)
        };
        open().context(|| self.reading(number))
    }

    fn bytes_part(&self, number: usize) -> Result<BytesDecoder> {
        (self.directory.open(&part_file(number)).and_then(BytesDecoder::open))
            .and_then(|part| self.check_part(number, part.identity()).map(|()| part))
            .context(|| self.reading(number))
    }

    fn check_part(&self, number: usize, (owner, found): (Option<Owner>, Summary)) -> Result<()> {
        let expected = self.manifest.owner(number);
        Err(Error::corrupt(match owner {
            Some(owner) if owner == expected && found == self.manifest.parts[number] => {
                return Ok(());
            }
            Some(owner) if owner == expected => "its sizes are not those in the manifest".into(),
            Some(Owner { checkpoint, part }) if checkpoint == expected.checkpoint => {
                format!("it was written as {}", part_file(part as usize))
            }
            _ => String::from("it does not belong to this checkpoint"),
        }))
    }

    fn reading(&self, number: usize) -> String {
        format!("cannot read {}", self.path().join(part_file(number)).display())
    }

    fn wrong_kind(&self, wanted: &str) -> Error {
        let (path, kind) = (self.path().display(), self.kind());
        Error::invalid(format!("cannot read the checkpoint {path} as {wanted}: its kind is {kind}"))
    }
}

/// The bytes of all the parts, one after another.
struct PartsReader {
    checkpoint: Checkpoint,
    number: usize,
    /// The part with that number, once it is open.
    part: Option<BytesDecoder>,
    position: u64,
}

impl Read for PartsReader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.number < self.checkpoint.manifest.parts.len() {
            let part = match &mut self.part {
                Some(part) => part,
                unopened => unopened.insert(self.checkpoint.bytes_part(self.number)?),
            };
            if self.position < part.size() {
                let len = (part.size() - self.position).min(out.len() as u64) as usize;
                let read = part.read_into(self.position, &mut out[..len]);
                read.context(|| self.checkpoint.reading(self.number))?;
                self.position += len as u64;
                return Ok(len);
            }
            (self.number, self.part, self.position) = (self.number + 1, None, 0);
        }
        Ok(0)
    }
}
