//! Values, in the shapes that `_values.py` gives and takes.

use blockd::{Kind, Source, Value};
use pyo3::{
    IntoPyObjectExt,
    prelude::*,
    types::{PyBytes, PyString},
};

use crate::{
    buffers::{Borrowed, View},
    tables::{Incoming, Table},
};

/// A value to put, which holds on to its Python objects.
pub enum Encoded<'py> {
    Bytes(Bound<'py, PyBytes>),
    Text(Bound<'py, PyString>),
    Buffers(Kind, Vec<Borrowed<'py>>),
    Table(Option<Incoming>),
}

/// The same value, for use without the GIL.
pub enum Detached<'a> {
    Pieces(Kind, Vec<&'a [u8]>),
    Table(Incoming),
}

impl<'py> Encoded<'py> {
    pub fn new(encoded: &Bound<'py, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = encoded.cast::<PyBytes>() {
            return Ok(Self::Bytes(bytes.clone()));
        }
        if let Ok(text) = encoded.cast::<PyString>() {
            return Ok(Self::Text(text.clone()));
        }
        let kind = match encoded.get_item(0)?.cast::<PyString>()?.to_str()? {
            "table" => return Ok(Self::Table(Some(Incoming::new(encoded)?))),
            "array" => Kind::Array,
            _ => Kind::Object,
        };
        let buffers = encoded.get_item(1)?.try_iter()?.map(|piece| Borrowed::new(&piece?));
        Ok(Self::Buffers(kind, buffers.collect::<PyResult<_>>()?))
    }

    /// A table can be detached only once.
    pub fn detach(&mut self) -> PyResult<Detached<'_>> {
        Ok(match self {
            Self::Bytes(bytes) => Detached::Pieces(Kind::Bytes, vec![bytes.as_bytes()]),
            Self::Text(text) => Detached::Pieces(Kind::Text, vec![text.to_str()?.as_bytes()]),
            Self::Buffers(kind, buffers) => {
                Detached::Pieces(*kind, buffers.iter().map(Borrowed::bytes).collect())
            }
            Self::Table(table) => Detached::Table(table.take().expect("it is detached once")),
        })
    }
}

impl<'a> Detached<'a> {
    pub fn into_source(self) -> blockd::Result<Source<'a>> {
        match self {
            Self::Pieces(kind, pieces) => Source::pieces(pieces).with_kind(kind),
            Self::Table(table) => table.into_source(),
        }
    }
}

/// A value that has been read, and decoded as far as Rust can.
pub struct Fetched {
    content: Content,
    kind: Kind,
    is_ours: bool,
}

enum Content {
    View(blockd::View),
    Table(blockd::Table),
}

impl Fetched {
    pub fn new(value: Value) -> blockd::Result<Self> {
        let kind = value.meta().kind;
        let is_ours = matches!(kind, Kind::Table | Kind::Object) && value.is_own();
        let content = match kind {
            Kind::Table => Content::Table(value.into_table()?),
            _ => Content::View(value.into_view()?),
        };
        Ok(Self { content, kind, is_ours })
    }

    /// As [`Self::new`], but a table that PyArrow can read as it lies is left as a stream.
    pub fn whole(value: Value) -> blockd::Result<Self> {
        if !value.is_plain_stream() {
            return Self::new(value);
        }
        Ok(Self { content: Content::View(value.into_view()?), kind: Kind::Table, is_ours: false })
    }

    /// Bytes and text as themselves; anything else as its kind, its content and `is_ours`.
    pub fn into_python(self, py: Python) -> PyResult<Bound<PyAny>> {
        match (self.kind, self.content) {
            (_, Content::Table(table)) => {
                ("table", Table(table), self.is_ours).into_bound_py_any(py)
            }
            (Kind::Table, Content::View(view)) => {
                ("stream", View::from(view), false).into_bound_py_any(py)
            }
            (Kind::Array, Content::View(view)) => {
                ("array", View::from(view), false).into_bound_py_any(py)
            }
            (Kind::Object, Content::View(view)) => {
                ("object", View::from(view), self.is_ours).into_bound_py_any(py)
            }
            (Kind::Text, Content::View(view)) => Ok(PyString::from_bytes(py, &view)?.into_any()),
            (_, Content::View(view)) => Ok(PyBytes::new(py, &view).into_any()),
        }
    }
}
