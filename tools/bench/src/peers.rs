//! A real Redis, and the limits of the machine.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use tempfile::TempDir;

use crate::{Result, harness::seconds};

/// A server on a Unix socket, with no port and no persistence.
pub struct Redis {
    process: Child,
    dir: TempDir,
}

impl Redis {
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    /// The replica follows over loopback, with no TLS.
    pub fn start_with_replica() -> Result<(Self, Self)> {
        let port = free_port()?.to_string();
        let primary = Self::start_with(
            &[
                ["--bind", "127.0.0.1"],
                ["--port", &port],
                ["--repl-diskless-sync-delay", "0"],
                // By default it drops a replica that is 256 MiB behind.
                ["--client-output-buffer-limit", "replica 0 0 0"],
            ]
            .concat(),
        )?;
        Ok((primary, Self::start_with(&["--replicaof", "127.0.0.1", &port])?))
    }

    fn start_with(options: &[&str]) -> Result<Self> {
        let dir = tempfile::tempdir()?;
        let process = Command::new("redis-server")
            .args(["--port", "0", "--save", "", "--appendonly", "no", "--unixsocket", "redis.sock"])
            .args(options)
            .current_dir(&dir)
            .stdout(Stdio::null())
            .spawn()
            .map_err(|cause| format!("cannot start redis-server: {cause}"))?;
        let redis = Self { process, dir };
        for _ in 0..500 {
            if redis.connect().is_ok() {
                return Ok(redis);
            }
            thread::sleep(Duration::from_millis(10));
        }
        Err("redis-server does not answer".into())
    }

    pub fn connect(&self) -> Result<redis::Connection> {
        let url = format!("redis+unix://{}", self.dir.path().join("redis.sock").display());
        Ok(redis::Client::open(url)?.get_connection()?)
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn free_port() -> Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// The seconds for one byte to cross a Unix socket and come back, while both ends poll.
pub fn socket_round_trip() -> Result<f64> {
    const TRIPS: usize = 20_000;
    let pass = |mut socket: UnixStream| -> Result<()> {
        socket.set_nonblocking(thread::available_parallelism()?.get() > 1)?;
        for _ in 0..TRIPS {
            while let Err(error) = socket.read_exact(&mut [0]) {
                if error.kind() != io::ErrorKind::WouldBlock {
                    return Err(error.into());
                }
            }
            // The last write has no reader.
            let _ = socket.write_all(&[0]);
        }
        Ok(())
    };
    let (mut near, far) = UnixStream::pair()?;
    near.write_all(&[0])?;
    thread::scope(|scope| {
        scope.spawn(|| pass(far));
        Ok(seconds(|| pass(near))? / TRIPS as f64)
    })
}

/// The seconds to copy into memory that is already mapped, on all cores.
pub fn memcpy_on_all_cores(from: &[u8], to: &mut [u8]) -> Result<f64> {
    let share = from.len().div_ceil(thread::available_parallelism()?.get());
    seconds(|| {
        thread::scope(|scope| {
            for (from, to) in from.chunks(share).zip(to.chunks_mut(share)) {
                scope.spawn(|| to.copy_from_slice(from));
            }
        });
        Ok(())
    })
}
