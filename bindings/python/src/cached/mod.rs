//! What `@store.cached` needs of Rust: hashing, the record of what a call read, and its slot.

mod elf;
mod files;
mod hooks;
mod inputs;
pub mod recording;

use std::{ffi::OsString, sync::Mutex, time::Duration};

use blockd::{Error, digest};
use pyo3::{prelude::*, types::PyBytes};
use serde::{Deserialize, Serialize};

use self::{
    inputs::{Inputs, Subject},
    recording::{Recording, unobserved},
};
use crate::{
    buffers::Borrowed,
    client::Client,
    errors::{detached, invalid, to_python},
    options::put_options,
    tables::Incoming,
    values::{Encoded, Fetched},
};

/// Below this, giving up the GIL costs more than the hashing.
const MIN_DETACHED_BYTES: usize = 64 << 10;

#[pyfunction]
pub fn hash_bytes<'py>(buffer: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let (py, borrowed) = (buffer.py(), Borrowed::new(buffer)?);
    let digest = match borrowed.bytes() {
        bytes if bytes.len() < MIN_DETACHED_BYTES => digest::bytes(bytes),
        bytes => py.detach(|| digest::bytes(bytes)),
    };
    Ok(PyBytes::new(py, &digest.to_le_bytes()))
}

/// Takes the tuple that `encode_table` makes.
#[pyfunction]
pub fn hash_rows<'py>(encoded: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let (py, incoming) = (encoded.py(), Incoming::new(encoded)?);
    let digest = detached(py, || digest::rows(&incoming.into_batches()?.1))?;
    Ok(PyBytes::new(py, &digest.to_le_bytes()))
}

/// Refuses what would otherwise fail only once a result had been computed.
#[pyfunction]
pub fn check_put_options(
    py: Python,
    level: Option<&Bound<PyAny>>,
    ttl: Option<&Bound<PyAny>>,
) -> PyResult<()> {
    let options = put_options(level, ttl)?;
    if options.level == blockd::Level::NONE || options.ttl == Some(Duration::ZERO) {
        return Err(invalid(
            py,
            "nothing can be cached at NONE or for no time. Leave the option out.",
        ));
    }
    Ok(())
}

/// The note beside a result.
#[derive(Serialize, Deserialize)]
struct Stored<'a> {
    inputs: Inputs,
    /// What only Python can check.
    conditions: &'a [u8],
    /// The parts of the key, for `explain`.
    parts: &'a [u8],
}

/// The place of one result.
#[pyclass(frozen, module = "blockd._native")]
pub struct Slot {
    client: blockd::Client,
    slot: blockd::Slot,
    function: String,
    key: String,
    turn: Mutex<Option<blockd::Turn>>,
}

/// What a result was computed from, and which of that has changed.
#[pyclass(frozen, module = "blockd._native")]
pub struct Note {
    note: blockd::Note,
    inputs: Inputs,
    #[pyo3(get)]
    conditions: Vec<u8>,
    #[pyo3(get)]
    parts: Vec<u8>,
    #[pyo3(get)]
    changes: Vec<String>,
}

#[pymethods]
impl Note {
    /// The kind and the name of each.
    #[getter]
    fn inputs(&self) -> Vec<(&'static str, OsString)> {
        self.inputs.0.keys().map(Subject::describe).collect()
    }
}

impl Slot {
    fn subject(&self) -> Subject {
        let (function, key) = (self.function.clone(), self.key.clone());
        Subject::Call { socket: self.client.socket().into(), function, key }
    }

    fn swap_turn(&self, turn: Option<blockd::Turn>) -> Option<blockd::Turn> {
        std::mem::replace(&mut self.turn.lock().expect("nothing panics under it"), turn)
    }
}

#[pymethods]
impl Slot {
    #[new]
    fn new(py: Python, client: &Client, function: String, key: String) -> PyResult<Self> {
        let slot = client.0.slot(&function, &key).map_err(|error| to_python(py, error))?;
        Ok(Self { client: client.0.clone(), slot, function, key, turn: Mutex::default() })
    }

    #[getter]
    fn id(&self) -> &str {
        self.slot.id()
    }

    /// Stops at the first change, unless `is_thorough`.
    fn note(&self, py: Python, is_thorough: bool) -> PyResult<Option<Note>> {
        detached(py, || {
            // Another user's note would have Python run their pickles.
            let Some(note) = self.slot.note()?.filter(|note| note.is_own) else { return Ok(None) };
            let Ok(Stored { mut inputs, conditions, parts }) = postcard::from_bytes(&note.bytes)
            else {
                return Ok(None);
            };
            let limit = if is_thorough { usize::MAX } else { 1 };
            let changes = unobserved(|| inputs.changes(&self.client).take(limit).collect());
            let (conditions, parts) = (conditions.to_vec(), parts.to_vec());
            Ok(Some(Note { note, inputs, conditions, parts, changes }))
        })
    }

    fn read<'py>(&self, py: Python<'py>, note: &Note) -> PyResult<Option<Bound<'py, PyAny>>> {
        let fetched = detached(py, || self.slot.read(&note.note, Fetched::new))?;
        fetched.map(|fetched| fetched.into_python(py)).transpose()
    }

    fn has_value(&self, py: Python) -> PyResult<bool> {
        detached(py, || self.slot.has_value())
    }

    /// Makes a hit, and all that it was computed from, an input of a call that is computing.
    fn lend(&self, note: &Note, caller: &Recording) {
        caller.include(&note.inputs.with(self.subject(), note.note.version.into()));
    }

    fn try_turn(&self, py: Python) -> PyResult<bool> {
        detached(py, || {
            let turn = self.slot.try_turn()?;
            Ok(turn.map(|turn| self.swap_turn(Some(turn))).is_some())
        })
    }

    fn end_turn(&self, py: Python) {
        py.detach(|| drop(self.swap_turn(None)));
    }

    fn wait(&self, py: Python, computing: Vec<String>) -> PyResult<bool> {
        detached(py, || self.slot.wait(&computing))
    }

    fn is_deadlocked(&self, py: Python, computing: Vec<String>) -> PyResult<bool> {
        detached(py, || self.slot.is_deadlocked(&computing))
    }

    /// The stored result joins the inputs that `recording` lends to its callers.
    fn store(
        &self,
        value: &Bound<PyAny>,
        recording: &Recording,
        beside: (Vec<u8>, Vec<u8>),
        level: Option<&Bound<PyAny>>,
        ttl: Option<&Bound<PyAny>>,
        cost_ns: u64,
    ) -> PyResult<()> {
        let (py, options, mut encoded) =
            (value.py(), put_options(level, ttl)?, Encoded::new(value)?);
        let (value, (conditions, parts)) = (encoded.detach()?, beside);
        detached(py, || {
            let note =
                Stored { inputs: recording.inputs(), conditions: &conditions, parts: &parts };
            let note =
                postcard::to_stdvec(&note).map_err(|cause| Error::invalid(cause.to_string()))?;
            let cost = Duration::from_nanos(cost_ns);
            let version = self.slot.store(value.into_source()?, &note, options, cost)?;
            recording.include(&Inputs::default().with(self.subject(), version.into()));
            Ok(())
        })
    }

    /// The function's keys that start with this one, the latest last.
    fn keys_below(&self, py: Python) -> PyResult<Vec<String>> {
        detached(py, || self.client.cached_keys(&self.function, &self.key))
    }

    /// Deletes the results of those keys.
    fn forget_below(&self, py: Python) -> PyResult<u64> {
        detached(py, || self.client.forget(&self.function, &self.key))
    }
}
