//! A directory to work in, a daemon, and tables to move through them.

use std::{
    fs::{self, File},
    io::Write,
    ops::Range,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::Arc,
    thread,
};

use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_select::concat::concat_batches;
use blockd::{Client, PrivateDaemon};
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};
use serde_json::Value;
use tempfile::TempDir;

pub struct Shell {
    daemon: Option<PrivateDaemon>,
    dir: TempDir,
}

impl Shell {
    /// With no daemon. One that `blockctl` starts keeps its data in this shell's directory.
    pub fn bare() -> Self {
        Self { daemon: None, dir: TempDir::new().unwrap() }
    }

    pub fn new() -> Self {
        Self::with_flags(&[])
    }

    pub fn with_flags(flags: &[&str]) -> Self {
        let mut shell = Self::bare();
        shell.start(flags);
        shell
    }

    pub fn start(&mut self, flags: &[&str]) {
        let daemon = PrivateDaemon::start(env!("CARGO_BIN_EXE_blockd"), self.path("data"), flags);
        self.daemon = Some(daemon.unwrap());
    }

    pub fn crash_and_restart(&mut self) {
        self.daemon.take().unwrap().kill().unwrap();
        self.start(&[]);
    }

    pub fn client(&self) -> &Client {
        self.daemon.as_ref().unwrap().client()
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.dir.path()).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The arguments are `line` split at its spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_blockctl"));
        command.args(line.split(' ')).current_dir(self.dir.path());
        command.env("XDG_STATE_HOME", self.path("state")).env_remove("BLOCKD_SOCKET");
        if let Some(daemon) = &self.daemon {
            command.arg("--socket").arg(daemon.client().socket());
        }
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    pub fn pipe(&self, input: &[u8], line: &str) -> Output {
        let mut command = self.command(line);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            // A command that refuses its input does not read all of it.
            scope.spawn(move || drop(stdin.write_all(input)));
            child.wait_with_output().unwrap()
        })
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        String::from_utf8(succeeded(self.run(line))).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, phrases: &[&str]) {
        failed(self.run(line), phrases);
    }

    /// The stored table as one batch.
    pub fn table(&self, name: &str) -> RecordBatch {
        let table = self.client().table(name).unwrap();
        concat_batches(&table.schema(), &table.collect().unwrap()).unwrap()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        if let Ok(autostarted) = Client::connect_to(self.path("state/blockd/blockd.sock")) {
            let _ = autostarted.stop();
        }
    }
}

/// Returns standard output. Standard error must be empty, which also rules out a progress bar.
#[track_caller]
pub fn succeeded(output: Output) -> Vec<u8> {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && stderr.is_empty(), "{}: {stderr}", output.status);
    output.stdout
}

#[track_caller]
pub fn failed(output: Output, phrases: &[&str]) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{}: {stderr}", output.status);
    assert!(output.stdout.is_empty() && !stderr.contains("panicked"), "{stderr}");
    assert_has(&stderr, phrases);
}

#[track_caller]
pub fn assert_has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

pub fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    let nullable = columns.map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(nullable).unwrap()
}

pub fn trips(ids: Range<i64>) -> RecordBatch {
    let cities = ids.clone().map(|id| (id % 3 != 2).then(|| format!("city {}", id % 50)));
    batch([
        ("id", Arc::new(Int64Array::from_iter_values(ids.clone()))),
        ("city", Arc::new(StringArray::from_iter(cities))),
        ("km", Arc::new(Float64Array::from_iter_values(ids.map(|id| id as f64 / 4.0)))),
    ])
}

pub fn parquet(batch: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows));
    let mut writer =
        ArrowWriter::try_new(vec![], batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn arrow_file(batch: &RecordBatch) -> Vec<u8> {
    let mut writer = FileWriter::try_new(vec![], &batch.schema()).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

pub fn arrow_stream(batches: &[RecordBatch]) -> Vec<u8> {
    let mut writer = StreamWriter::try_new(vec![], &batches[0].schema()).unwrap();
    batches.iter().for_each(|batch| writer.write(batch).unwrap());
    writer.into_inner().unwrap()
}

pub fn open(shell: &Shell, name: &str) -> File {
    File::open(shell.path(name)).unwrap()
}
