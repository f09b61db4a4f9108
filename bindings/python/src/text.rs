//! Names and sizes as `blockctl` shows them.

use blockd::types::{text, units};
use pyo3::prelude::*;

#[pyfunction]
pub fn escape(text: &str) -> String {
    text::escape(text)
}

#[pyfunction]
pub fn show_size(size: u64) -> String {
    units::show_size(size)
}
