//! Checkpoints of tables, with no daemon.

use std::path::PathBuf;

use blockd::checkpoint::{self, Checkpoint, Options};
use pyo3::prelude::*;

use crate::{
    errors::detached,
    tables::{Incoming, Table},
};

#[pyfunction]
pub fn write_checkpoint(
    py: Python,
    encoded: &Bound<PyAny>,
    path: PathBuf,
    compact: bool,
) -> PyResult<()> {
    let options = Options::default().with_compact(compact);
    let incoming = Incoming::new(encoded)?;
    detached(py, || checkpoint::write_table(&path, incoming.into_reader()?, &options).map(drop))
}

#[pyfunction]
pub fn read_checkpoint(
    py: Python,
    path: PathBuf,
    columns: Option<Vec<String>>,
    partitions: Option<Vec<usize>>,
) -> PyResult<Table> {
    detached(py, || {
        let table = blockd::Table::from_checkpoint(Checkpoint::open(&path)?, partitions)?;
        columns.map_or(Ok(table.clone()), |columns| table.select(&columns))
    })
    .map(Table)
}
