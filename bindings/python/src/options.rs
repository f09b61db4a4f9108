//! Levels and durations, as Python gives them.

use std::time::Duration;

use blockd::{PutOptions, types::units::parse_duration};
use pyo3::{prelude::*, types::PyString};

use crate::errors::{invalid, to_python};

/// Where a value is kept: Spark's five values. Wherever one is taken, so is its name.
#[pyclass(frozen, eq, hash, module = "blockd")]
#[derive(PartialEq, Hash)]
pub struct Level(pub blockd::Level);

impl Level {
    pub fn add_constants(py: Python) -> PyResult<()> {
        let names = blockd::Level::SINGLE_COPY
            .into_iter()
            .flat_map(|level| [level.to_string(), format!("{level}_2")]);
        for name in names.chain(["NONE", "DISK_ONLY_3", "MEMORY_AND_DISK_DESER"].map(String::from))
        {
            py.get_type::<Self>()
                .setattr(&name, Self(name.parse().map_err(|error| to_python(py, error))?))?;
        }
        Ok(())
    }
}

#[pymethods]
impl Level {
    #[new]
    #[pyo3(signature = (use_disk, use_memory, use_off_heap, deserialized, replication = 1))]
    fn new(
        py: Python,
        use_disk: bool,
        use_memory: bool,
        use_off_heap: bool,
        deserialized: bool,
        replication: u8,
    ) -> PyResult<Self> {
        let level =
            blockd::Level::new(use_disk, use_memory, use_off_heap, deserialized, replication);
        level.map(Self).map_err(|error| to_python(py, error))
    }

    #[getter]
    fn use_disk(&self) -> bool {
        self.0.use_disk()
    }

    #[getter]
    fn use_memory(&self) -> bool {
        self.0.use_memory()
    }

    #[getter]
    fn use_off_heap(&self) -> bool {
        self.0.use_off_heap()
    }

    #[getter]
    fn deserialized(&self) -> bool {
        self.0.deserialized()
    }

    #[getter]
    fn replication(&self) -> u8 {
        self.0.replication()
    }

    fn __getnewargs__(&self) -> (bool, bool, bool, bool, u8) {
        (
            self.use_disk(),
            self.use_memory(),
            self.use_off_heap(),
            self.deserialized(),
            self.replication(),
        )
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

pub fn level(value: &Bound<PyAny>) -> PyResult<blockd::Level> {
    if let Ok(name) = value.cast::<PyString>() {
        return name.to_str()?.parse().map_err(|error| to_python(value.py(), error));
    }
    let level = value.cast::<Level>().map(|level| level.get().0);
    level.map_err(|_| {
        invalid(
            value.py(),
            format!("{value:?} is not a storage level. Give a name, such as \"MEMORY_ONLY\"."),
        )
    })
}

/// Seconds, a `timedelta`, or text such as `2h`. Infinity is the longest there is.
pub fn duration(value: &Bound<PyAny>) -> PyResult<Duration> {
    if let Ok(text) = value.cast::<PyString>() {
        return parse_duration(text.to_str()?).map_err(|error| to_python(value.py(), error));
    }
    let seconds =
        value.extract::<f64>().or_else(|_| value.call_method0("total_seconds")?.extract());
    match seconds {
        Ok(seconds @ 0.0..) => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        _ => Err(invalid(
            value.py(),
            format!(
                "{value:?} is not a duration. Give seconds from zero up, a timedelta, or text such as \"2h\"."
            ),
        )),
    }
}

#[pyfunction]
pub fn milliseconds(value: &Bound<PyAny>) -> PyResult<u128> {
    Ok(duration(value)?.as_nanos().div_ceil(1_000_000))
}

pub fn put_options(
    level: Option<&Bound<PyAny>>,
    ttl: Option<&Bound<PyAny>>,
) -> PyResult<PutOptions> {
    Ok(PutOptions {
        level: level.map(self::level).transpose()?.unwrap_or_default(),
        ttl: ttl.map(duration).transpose()?,
    })
}
