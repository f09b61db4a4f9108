//! The client and the private daemon.

use std::{
    ffi::OsString,
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use blockd::{Kind, PrivateDaemon, types::Context};
use pyo3::{prelude::*, pybacked::PyBackedStr};

use crate::{
    buffers::{Draft, View},
    cached::recording::{read_name, read_names},
    datasets::{self, Dataset},
    errors::{detached, to_python},
    options::{self, put_options},
    tables::{Incoming, Table},
    values::{Encoded, Fetched},
};

type Optional<'a, 'py> = Option<&'a Bound<'py, PyAny>>;

#[pyclass(frozen, module = "blockd._native")]
pub struct Client(pub blockd::Client);

impl Client {
    /// The client, once any cached call that is computing knows that it reads this name.
    fn reading(&self, name: &str) -> &blockd::Client {
        read_name(&self.0, name);
        &self.0
    }
}

#[pymethods]
impl Client {
    #[new]
    fn new(py: Python, socket: Option<PathBuf>, daemon_program: PathBuf) -> PyResult<Self> {
        detached(py, || match socket {
            Some(socket) => blockd::Client::connect_to(socket),
            None => blockd::Client::connect_or_start(daemon_program),
        })
        .map(Self)
    }

    #[getter]
    fn socket(&self) -> &Path {
        self.0.socket()
    }

    fn pid(&self, py: Python) -> PyResult<Option<u32>> {
        detached(py, || self.0.daemon_pid())
    }

    fn put(
        &self,
        py: Python,
        items: Vec<(PyBackedStr, Bound<PyAny>)>,
        level: Optional,
        ttl: Optional,
    ) -> PyResult<()> {
        let options = put_options(level, ttl)?;
        let mut encoded =
            items.iter().map(|(_, value)| Encoded::new(value)).collect::<PyResult<Vec<_>>>()?;
        let values =
            items.iter().zip(&mut encoded).map(|((name, _), value)| Ok((&**name, value.detach()?)));
        let values = values.collect::<PyResult<Vec<_>>>()?;
        detached(py, || {
            let sources = values.into_iter().map(|(name, value)| {
                Ok((name, value.into_source().context(|| format!("cannot store {name:?}"))?))
            });
            self.0.put_many(sources.collect::<blockd::Result<Vec<_>>>()?, options)
        })
    }

    fn get<'py>(
        &self,
        py: Python<'py>,
        name: &str,
        timeout: Optional,
        is_whole: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        let fetch = if is_whole { Fetched::whole } else { Fetched::new };
        let timeout = timeout.map(options::duration).transpose()?.unwrap_or_default();
        detached(py, || fetch(self.reading(name).wait_for(name, timeout)?))?.into_python(py)
    }

    /// A name that fails gives its exception.
    fn get_many<'py>(
        &self,
        py: Python<'py>,
        names: Vec<PyBackedStr>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let fetch = |value: blockd::Result<_>| value.and_then(Fetched::whole);
        let values: Vec<_> = detached(py, || {
            names.iter().for_each(|name| read_name(&self.0, name));
            Ok(self.0.get_many(&names)?.into_iter().map(fetch).collect())
        })?;
        let convert = |value: blockd::Result<Fetched>| match value {
            Ok(value) => value.into_python(py),
            Err(error) => Ok(to_python(py, error).into_value(py).into_bound(py).into_any()),
        };
        values.into_iter().map(convert).collect()
    }

    fn table(&self, py: Python, name: &str) -> PyResult<Table> {
        detached(py, || self.reading(name).table(name)).map(Table)
    }

    fn view(&self, py: Python, name: &str) -> PyResult<View> {
        detached(py, || self.reading(name).get(name)).map(View::from)
    }

    fn create(
        &self,
        py: Python,
        name: &str,
        len: u64,
        level: Optional,
        ttl: Optional,
    ) -> PyResult<Draft> {
        let options = put_options(level, ttl)?;
        detached(py, || self.0.create(name, Kind::Array, len, options)).map(Draft::from)
    }

    fn contains(&self, py: Python, name: &str) -> PyResult<bool> {
        detached(py, || self.reading(name).contains(name))
    }

    fn info(&self, py: Python, name: &str) -> PyResult<String> {
        detached(py, || self.reading(name).info(name)).map(to_json)
    }

    fn names(&self, py: Python, prefix: &str) -> PyResult<Vec<String>> {
        detached(py, || {
            read_names(&self.0, prefix);
            self.0.names(prefix)
        })
    }

    fn delete(&self, py: Python, names: Vec<PyBackedStr>) -> PyResult<u64> {
        detached(py, || self.0.delete_many(&names))
    }

    fn persist(&self, py: Python, name: &str, level: &Bound<PyAny>) -> PyResult<()> {
        let level = options::level(level)?;
        detached(py, || self.0.persist(name, level))
    }

    fn checkpoint(&self, py: Python, name: &str, path: Option<PathBuf>) -> PyResult<OsString> {
        detached(py, || Ok(self.reading(name).checkpoint(name, path.as_deref())?.path().into()))
    }

    fn restore(
        &self,
        py: Python,
        path: PathBuf,
        name: &str,
        level: Optional,
        ttl: Optional,
    ) -> PyResult<()> {
        let options = put_options(level, ttl)?;
        detached(py, || self.0.restore(path, name, options))
    }

    fn source(
        &self,
        py: Python,
        partitions: usize,
        read: Py<PyAny>,
        label: &str,
    ) -> PyResult<Dataset> {
        let read = move |number| datasets::call(&read, (number,));
        Dataset::labelled(py, self.0.source(partitions, read), label)
    }

    /// Takes a `Table`, or what `Incoming` does. That is copied, since its owner could change it.
    fn split_table(
        &self,
        py: Python,
        table: &Bound<PyAny>,
        partitions: usize,
    ) -> PyResult<Dataset> {
        let table = match table.cast::<Table>() {
            Ok(stored) => stored.get().0.clone(),
            Err(_) => {
                let incoming = Incoming::new(table)?;
                detached(py, || blockd::Table::copy_of(incoming.into_reader()?))?
            }
        };
        detached(py, || self.0.from_table(table, partitions)).map(Dataset)
    }

    fn read_parquet(
        &self,
        py: Python,
        paths: Vec<PathBuf>,
        columns: Option<Vec<String>>,
    ) -> PyResult<Dataset> {
        detached(py, || self.0.read_parquet(&paths, columns)).map(Dataset)
    }

    fn dataset(&self, py: Python, name: &str) -> PyResult<Dataset> {
        detached(py, || self.reading(name).dataset(name)).map(Dataset)
    }

    fn restore_dataset(&self, py: Python, path: PathBuf) -> PyResult<Dataset> {
        detached(py, || self.0.restore_dataset(path)).map(Dataset)
    }

    #[getter]
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn set_threads(&self, threads: NonZeroUsize) {
        self.0.set_threads(threads);
    }

    fn stats(&self, py: Python) -> PyResult<String> {
        detached(py, || self.0.stats()).map(to_json)
    }

    fn peers(&self, py: Python) -> PyResult<String> {
        detached(py, || self.0.peers()).map(to_json)
    }

    fn usage(&self, py: Python, prefix: String, limit: usize) -> PyResult<String> {
        let options = blockd::types::UsageOptions { tier: None, prefix, limit };
        detached(py, || self.0.usage(&options)).map(to_json)
    }

    fn flush(&self, py: Python) -> PyResult<()> {
        detached(py, || self.0.flush())
    }

    fn disconnect(&self) {
        self.0.disconnect();
    }
}

pub fn to_json(value: impl serde::Serialize) -> String {
    serde_json::to_string(&value).expect("its keys are field names")
}

#[pyclass(frozen, module = "blockd._native")]
pub struct Daemon {
    #[pyo3(get)]
    pid: u32,
    client: blockd::Client,
    daemon: Mutex<PrivateDaemon>,
}

#[pymethods]
impl Daemon {
    #[new]
    fn new(py: Python, program: PathBuf, dir: PathBuf, flags: Vec<OsString>) -> PyResult<Self> {
        let daemon = detached(py, || PrivateDaemon::start(program, dir, flags))?;
        Ok(Self { pid: daemon.pid(), client: daemon.client().clone(), daemon: Mutex::new(daemon) })
    }

    fn client(&self) -> Client {
        Client(self.client.clone())
    }

    fn stop(&self, py: Python) -> PyResult<()> {
        detached(py, || self.daemon.lock().unwrap_or_else(PoisonError::into_inner).stop())
    }
}
