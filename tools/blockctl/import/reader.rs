//! One file of any format, and the one place where a decoder's failure becomes a message.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek},
    path::{Path, PathBuf},
};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use blockd::{Error, Result, types::Context};

use super::{
    format::{Format, SAMPLE_BYTES},
    ipc, parquet,
};
use crate::{
    input::{Input, cannot},
    panics,
};

/// Validated batches, each with about how many bytes of the file it took.
pub type Batches = Box<dyn FnMut() -> Result<Option<(RecordBatch, u64)>>>;

pub struct Reader {
    pub schema: SchemaRef,
    /// The size of the file, unless it is a pipe.
    pub len: Option<u64>,
    path: PathBuf,
    format: Format,
    batches: Batches,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let Input { mut file, len, .. } = Input::open(path)?;
            let mut start = Vec::new();
            (&file).take(SAMPLE_BYTES).read_to_end(&mut start)?;
            let format = Format::detect(&start)?;
            let is_whole_file = len.is_some() && file.stream_position()? == start.len() as u64;
            // These formats have their index at the end, which a pipe cannot skip to.
            if format != Format::ArrowStream && !is_whole_file {
                file =
                    spool(start.as_slice().chain(file)).context(|| "cannot copy it to $TMPDIR")?;
            }
            let (schema, batches) = decode(format, || match format {
                Format::Parquet => parquet::open(file),
                Format::ArrowFile => ipc::open_file(file),
                Format::ArrowStream => ipc::open_stream(Cursor::new(start).chain(file)),
            })?;
            Ok::<_, Error>(Self { schema, len, path: path.to_owned(), format, batches })
        };
        open().context(|| cannot("import", path))
    }

    pub fn next_batch(&mut self) -> Result<Option<(RecordBatch, u64)>> {
        decode(self.format, &mut self.batches).context(|| cannot("import", &self.path))
    }
}

fn spool(mut pipe: impl Read) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut file)?;
    Ok(file)
}

fn decode<T>(format: Format, work: impl FnOnce() -> Result<T>) -> Result<T> {
    panics::catch(work).map_err(|cause| {
        Error::corrupt(format!(
            "the {format} is damaged, cut short or of an unsupported kind ({cause}). Nothing was \
             changed. Get another copy, or write it again."
        ))
    })
}
