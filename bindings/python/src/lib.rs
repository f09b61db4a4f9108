//! The native half of the `blockd` package: the Rust client, with the GIL released.

mod buffers;
mod cached;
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
        cached::{
            Note, Slot, check_put_options, hash_bytes, hash_rows,
            recording::{Recording, pause_recording, read_file, watch_new_libraries},
        },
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
