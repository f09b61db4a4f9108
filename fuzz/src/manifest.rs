//! The manifest, and the schema in it.

use std::sync::Arc;

use arrow_buffer::Buffer;
use blockd::{
    Result,
    checkpoint::fuzz::{read_manifest, write_manifest},
};

use crate::{container, golden};

/// A manifest that is accepted can be written, and then reads back the same.
pub fn run(input: &[u8]) -> Result<()> {
    let (contents, written) = read_manifest(container::seal(input))?;
    let (again, _) = read_manifest(Arc::new(Buffer::from_vec(written.unwrap()))).unwrap();
    assert_eq!(again, contents);
    Ok(())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut files = golden::files("manifest");
    files.extend(golden::columns().iter().map(|column| write_manifest(column.schema()).unwrap()));
    files.iter().map(|file| container::unseal(file)).collect()
}
