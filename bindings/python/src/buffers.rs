//! The buffer protocol, in both directions.

use std::{
    ffi::c_int,
    mem::MaybeUninit,
    panic::{AssertUnwindSafe, RefUnwindSafe},
    ptr::NonNull,
    slice,
    sync::{Arc, Mutex, PoisonError},
};

use arrow_buffer::Buffer;
use pyo3::{ffi, prelude::*};

use crate::{
    errors::{detached, to_python},
    tables::Table,
};

/// The memory of a Python object, in C or Fortran order, for as long as this lasts.
pub struct Borrowed<'py> {
    buffer: Box<ffi::Py_buffer>,
    _attached: Python<'py>,
}

impl<'py> Borrowed<'py> {
    /// Asks for no format, which NumPy cannot give for its dates.
    pub fn new(object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let mut buffer = Box::new(MaybeUninit::uninit());
        // SAFETY: the thread is attached, and a call that succeeds has filled `buffer`.
        unsafe {
            match ffi::PyObject_GetBuffer(
                object.as_ptr(),
                buffer.as_mut_ptr(),
                ffi::PyBUF_ANY_CONTIGUOUS,
            ) {
                0 => Ok(Self { buffer: buffer.assume_init(), _attached: object.py() }),
                _ => Err(PyErr::fetch(object.py())),
            }
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self.buffer.len as usize {
            0 => &[],
            // SAFETY: the exporter keeps these bytes in place until they are released. As with
            // any library, a caller must not change a value from another thread while putting it.
            len => unsafe { slice::from_raw_parts(self.buffer.buf.cast(), len) },
        }
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        // SAFETY: the thread is attached, and the buffer is released only here.
        unsafe { ffi::PyBuffer_Release(&raw mut *self.buffer) };
    }
}

/// Bytes that Python may read and write, and that Rust no longer looks at.
#[derive(Clone, Copy)]
struct Span {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it is only an address, which is handed to Python beside what keeps it alive.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    fn of(bytes: &mut [u8]) -> Self {
        Self { len: bytes.len(), start: NonNull::from(bytes).cast() }
    }

    /// # Safety
    ///
    /// `out` must be Python's, and `owner` must keep the bytes alive and in place.
    unsafe fn export(
        self,
        owner: &Bound<PyAny>,
        out: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let (start, len) = (self.start.as_ptr().cast(), self.len as ffi::Py_ssize_t);
        // SAFETY: the caller's promise; the buffer takes a reference to `owner`.
        match unsafe { ffi::PyBuffer_FillInfo(out, owner.as_ptr(), start, len, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(owner.py())),
        }
    }
}

/// Writable bytes, aligned to 64, that belong to this process alone.
#[pyclass(frozen, module = "blockd._native")]
pub struct View {
    span: Span,
    owner: Arc<dyn RefUnwindSafe + Send + Sync>,
}

impl From<blockd::View> for View {
    fn from(mut view: blockd::View) -> Self {
        Self { span: Span::of(&mut view), owner: Arc::new(AssertUnwindSafe(view)) }
    }
}

#[pymethods]
impl View {
    #[new]
    fn new(bytes: &[u8]) -> Self {
        blockd::View::copy_of(bytes).into()
    }

    fn slice(&self, py: Python, start: usize, len: usize) -> PyResult<Self> {
        if start.checked_add(len).is_none_or(|end| end > self.span.len) {
            return Err(to_python(py, blockd::Error::corrupt("the value is cut short")));
        }
        // SAFETY: `start` is within the span, as just checked.
        let start = unsafe { self.span.start.add(start) };
        Ok(Self { span: Span { start, len }, owner: self.owner.clone() })
    }

    /// Only for a pickle to call, on what `flatten` gave.
    fn _as_table(&self, py: Python) -> PyResult<Table> {
        let owner = Arc::new(self.owner.clone());
        // SAFETY: `owner` keeps the span alive. A pickle can run any code, so whoever loads one
        // already trusts that this is the stream that `flatten` wrote.
        let table = unsafe {
            blockd::Table::from_flat(Buffer::from_custom_allocation(
                self.span.start,
                self.span.len,
                owner,
            ))
        };
        table.map(Table).map_err(|error| to_python(py, error))
    }

    unsafe fn __getbuffer__(
        this: Bound<Self>,
        out: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: Python gives `out`, and `this` owns the span.
        unsafe { this.get().span.export(&this, out, flags) }
    }
}

/// Bytes to fill in place. They stay valid, and become private, when the draft ends.
#[pyclass(frozen, module = "blockd._native")]
pub struct Draft {
    span: Span,
    draft: Mutex<blockd::Draft>,
}

impl From<blockd::Draft> for Draft {
    fn from(mut draft: blockd::Draft) -> Self {
        Self { span: Span::of(&mut draft), draft: Mutex::new(draft) }
    }
}

impl Draft {
    fn end(&self, py: Python, how: fn(&mut blockd::Draft) -> blockd::Result<()>) -> PyResult<()> {
        detached(py, || how(&mut self.draft.lock().unwrap_or_else(PoisonError::into_inner)))
    }
}

#[pymethods]
impl Draft {
    fn publish(&self, py: Python) -> PyResult<()> {
        self.end(py, blockd::Draft::publish)
    }

    fn abandon(&self, py: Python) -> PyResult<()> {
        self.end(py, blockd::Draft::abandon)
    }

    unsafe fn __getbuffer__(
        this: Bound<Self>,
        out: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: Python gives `out`, and a draft's bytes never move.
        unsafe { this.get().span.export(&this, out, flags) }
    }
}
