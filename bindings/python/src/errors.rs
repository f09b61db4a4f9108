//! Errors and Ctrl-C, on their way to Python.

use std::cell::Cell;

use blockd::{Error, ErrorKind};
use pyo3::{exceptions::PyKeyboardInterrupt, marker::Ungil, prelude::*};

thread_local! {
    /// What a signal handler raised during this thread's call.
    static INTERRUPTION: Cell<Option<PyErr>> = const { Cell::new(None) };
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

pub fn is_interrupted() -> bool {
    // In another library's scan nobody would raise it, so the signal is left for Python.
    if !IS_IN_CALL.get() {
        return false;
    }
    let raised = Python::try_attach(|py| py.check_signals().err()).flatten();
    raised.map(|error| INTERRUPTION.set(Some(error))).is_some()
}

/// Does `work` with the GIL released.
pub fn detached<T>(py: Python, work: impl Ungil + FnOnce() -> blockd::Result<T>) -> PyResult<T>
where
    blockd::Result<T>: Ungil,
{
    let was_in_call = IS_IN_CALL.replace(true);
    let outcome = py.detach(work);
    IS_IN_CALL.set(was_in_call);
    match INTERRUPTION.take() {
        Some(interruption) => Err(interruption),
        None => outcome.map_err(|error| to_python(py, error)),
    }
}

pub fn to_python(py: Python, error: Error) -> PyErr {
    let source = std::error::Error::source(&error);
    if let Some(raised) = source.and_then(|source| source.downcast_ref::<PyErr>()) {
        // With no note, it is still the right exception.
        let _ = raised.value(py).call_method1("add_note", (error.message(),));
        return raised.clone_ref(py);
    }
    let class = match error.kind() {
        ErrorKind::NotFound => "NotFound",
        ErrorKind::Lost => "Lost",
        ErrorKind::StoreFull => "StoreFull",
        ErrorKind::Corrupt => "Corrupt",
        ErrorKind::NotEnoughReplicas => "NotEnoughReplicas",
        ErrorKind::Unavailable => "Unavailable",
        ErrorKind::Invalid | ErrorKind::Function => "Invalid",
        ErrorKind::Interrupted => return PyKeyboardInterrupt::new_err(()),
        _ => "SystemFailure",
    };
    let raised = py
        .import("blockd._errors")
        .and_then(|errors| errors.call_method1(class, (error.to_string(),)));
    raised.map_or_else(|failure| failure, PyErr::from_value)
}

pub fn invalid(py: Python, message: impl Into<String>) -> PyErr {
    to_python(py, Error::invalid(message))
}
