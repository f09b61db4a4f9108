//! Datasets. Their functions take `Table`s, and return what `Incoming` takes.

use std::{
    mem,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    thread,
};

use blockd::{Aggregation, BoxError, CheckpointOptions, PersistOptions};
use pyo3::{IntoPyObjectExt, ffi::PyObject, prelude::*, types::PyTuple};

use crate::{
    client::to_json,
    errors::{detached, to_python},
    options::{self, Level},
    tables::{Incoming, Table},
};

type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

/// Calls a partition function from any thread.
pub fn call(
    function: &Py<PyAny>,
    arguments: impl for<'py> IntoPyObject<'py, Target = PyTuple>,
) -> Result<blockd::Table, BoxError> {
    // The batches are taken with the GIL held, since releasing a Python array takes it again.
    let attached = Python::try_attach(|py| {
        let made = call_or_hang(function.bind(py), &arguments.into_bound_py_any(py)?)?;
        let incoming = Incoming::new(&made)?;
        incoming.into_batches().map_err(|error| to_python(py, error))
    });
    let (schema, batches) = attached.ok_or("Python is shutting down")??;
    blockd::codec::validate(&batches)?;
    Ok(blockd::Table::new(schema, batches)?)
}

/// Before 3.14, an exiting Python unwinds any thread that wants the GIL, and unwinding ours would
/// abort the process. So the thread stops here, as it does in later versions.
fn call_or_hang<'py>(
    function: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    unsafe extern "C-unwind" {
        fn PyObject_CallObject(function: *mut PyObject, tuple: *mut PyObject) -> *mut PyObject;
    }
    struct Hang;
    impl Drop for Hang {
        fn drop(&mut self) {
            loop {
                thread::park();
            }
        }
    }
    let if_unwound = Hang;
    // SAFETY: the GIL is held, both objects are alive, and Python checks that the second is a tuple.
    let made = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    mem::forget(if_unwound);
    // SAFETY: the call returns a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), made) }
}

#[pyclass(frozen, module = "blockd._native")]
pub struct Dataset(pub blockd::Dataset);

impl Dataset {
    pub fn labelled(
        py: Python,
        made: blockd::Result<blockd::Dataset>,
        label: &str,
    ) -> PyResult<Self> {
        made.map(|dataset| Self(dataset.with_label(label))).map_err(|error| to_python(py, error))
    }
}

#[pymethods]
impl Dataset {
    #[getter]
    fn partitions(&self) -> usize {
        self.0.partitions()
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.client().threads()
    }

    #[getter]
    fn meta(&self) -> Option<String> {
        self.0.meta()
    }

    fn level(&self, py: Python) -> PyResult<Level> {
        detached(py, || self.0.level()).map(Level)
    }

    fn map_partitions(&self, function: Py<PyAny>, label: &str) -> Self {
        Self(self.0.map_partitions(move |table| call(&function, (Table(table),))).with_label(label))
    }

    fn zip_partitions(
        &self,
        py: Python,
        other: &Self,
        function: Py<PyAny>,
        label: &str,
    ) -> PyResult<Self> {
        let apply = move |first, second| call(&function, (Table(first), Table(second)));
        Self::labelled(py, self.0.zip_partitions(&other.0, apply), label)
    }

    fn union(&self, py: Python, others: Vec<PyRef<Self>>) -> PyResult<Self> {
        let others: Vec<_> = others.iter().map(|other| other.0.clone()).collect();
        self.0.union(&others).map(Self).map_err(|error| to_python(py, error))
    }

    fn shuffle(&self, py: Python, keys: Vec<String>, partitions: usize) -> PyResult<Self> {
        self.0.shuffle(&keys, partitions).map(Self).map_err(|error| to_python(py, error))
    }

    fn reduce_by_key(
        &self,
        py: Python,
        keys: Vec<String>,
        aggregations: Vec<(String, String, String)>,
        partitions: usize,
    ) -> PyResult<Self> {
        let parse = |(column, aggregate, output): (String, String, String)| {
            Ok(Aggregation { column, aggregate: aggregate.parse()?, output })
        };
        (aggregations.into_iter().map(parse).collect::<blockd::Result<Vec<_>>>())
            .and_then(|aggregations| self.0.reduce_by_key(&keys, &aggregations, partitions))
            .map(Self)
            .map_err(|error| to_python(py, error))
    }

    fn persist(
        &self,
        py: Python,
        level: &Bound<PyAny>,
        name: Option<String>,
        ttl: Optional,
    ) -> PyResult<()> {
        let (level, ttl) = (options::level(level)?, ttl.map(options::duration).transpose()?);
        detached(py, || self.0.persist(PersistOptions { level, name, ttl }).map(drop))
    }

    fn unpersist(&self, py: Python) -> PyResult<()> {
        detached(py, || self.0.unpersist().map(drop))
    }

    fn checkpoint(
        &self,
        py: Python,
        path: Option<PathBuf>,
        name: Option<String>,
        meta: Option<String>,
        ttl: Optional,
        lazy: bool,
    ) -> PyResult<()> {
        let ttl = ttl.map(options::duration).transpose()?;
        detached(py, || {
            self.0.checkpoint(CheckpointOptions { path, name, meta, ttl, lazy }).map(drop)
        })
    }

    fn collect(&self, py: Python) -> PyResult<Table> {
        detached(py, || self.0.collect()).map(Table)
    }

    fn count(&self, py: Python) -> PyResult<u64> {
        detached(py, || self.0.count())
    }

    fn partition(&self, py: Python, number: usize) -> PyResult<Table> {
        detached(py, || self.0.partition(number)).map(Table)
    }

    fn iter_partitions(&self) -> Partitions {
        Partitions(Mutex::new(self.0.iter_partitions()))
    }

    fn lineage(&self, py: Python) -> PyResult<Lineage> {
        detached(py, || self.0.lineage()).map(Lineage)
    }

    fn __repr__(&self) -> String {
        format!("<blockd.{:?}>", self.0)
    }
}

#[pyclass(frozen, module = "blockd._native")]
pub struct Partitions(Mutex<blockd::Partitions>);

#[pymethods]
impl Partitions {
    fn __iter__(this: PyRef<Self>) -> PyRef<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Table>> {
        let next = || self.0.lock().unwrap_or_else(PoisonError::into_inner).next().transpose();
        Ok(detached(py, next)?.map(Table))
    }
}

/// A dataset and its ancestors. It prints as a tree, and a notebook shows it as a picture.
#[pyclass(frozen, module = "blockd")]
pub struct Lineage(blockd::Lineage);

#[pymethods]
impl Lineage {
    /// How many datasets the longest chain has. A source or a checkpoint has depth 1.
    #[getter]
    fn depth(&self) -> usize {
        self.0.depth
    }

    /// The facts about each, as `blockctl lineage --json` gives them. The dataset itself is first.
    #[getter]
    fn datasets<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("blockd._store")?.call_method1("_record", (to_json(&self.0.datasets),))
    }

    /// As a Graphviz graph.
    fn to_dot(&self) -> String {
        self.0.to_dot()
    }

    /// As a Mermaid flowchart.
    fn to_mermaid(&self) -> String {
        self.0.to_mermaid()
    }

    fn _repr_svg_(&self) -> String {
        self.0.to_svg()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
