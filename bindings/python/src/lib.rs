//! The native half of the `blockd` package: the Rust client, with the GIL released.

mod buffers;
mod checkpoints;
mod client;
mod datasets;
mod errors;
mod options;
mod tables;
mod text;
mod values;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        buffers::{Draft, View},
        checkpoints::{read_checkpoint, write_checkpoint},
        client::{Client, Daemon},
        datasets::{Dataset, Lineage, Partitions},
        options::{Level, milliseconds},
        tables::{Table, flatten},
        text::{escape, show_size},
    };

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        blockd::set_interrupt_check(crate::errors::is_interrupted);
        Level::add_constants(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
