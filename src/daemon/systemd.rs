//! What systemd expects of a service: an inherited socket, readiness, a watchdog, and log levels.

use std::{
    env, fmt, fs, io,
    os::unix::net::UnixListener,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use listenfd::ListenFd;
use sd_notify::NotifyState;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    registry::LookupSpan,
};

use crate::{
    store::Store,
    types::{Context, Error, Result, limits::MAX_CONNECTIONS, text::escape},
};

/// While a start or a stop makes progress, systemd is asked this often for this much more time.
const EXTEND_EVERY: Duration = Duration::from_secs(5);
const EXTEND_BY_MICROSECONDS: u32 = 300_000_000;

/// More than it takes to ask how much has been read.
const MIN_PROGRESS_BYTES: u64 = 4096;

/// The socket that systemd listens on for us. Call it before there are other threads.
pub fn inherited_socket() -> Result<Option<UnixListener>> {
    let mut sockets = ListenFd::from_env();
    if sockets.len() > 1 {
        return Err(Error::invalid(
            "systemd passed several sockets. Give the socket unit one ListenStream=, a path.",
        ));
    }
    let socket = sockets.take_unix_listener(0).context(|| "cannot use the socket from systemd")?;
    if let Some(socket) = &socket {
        socket.set_nonblocking(true)?;
        // Clients take whoever called this last to be the daemon.
        rustix::net::listen(socket, MAX_CONNECTIONS as i32)?;
    }
    Ok(socket)
}

/// The service manager, if there is one.
#[derive(Clone, Copy)]
pub struct Manager {
    /// A daemon that a client starts may inherit the client's own manager.
    pub is_ours: bool,
}

impl Manager {
    pub fn tell(self, states: &[NotifyState]) {
        if self.is_ours
            && let Err(error) = sd_notify::notify(states)
        {
            tracing::warn!("cannot notify systemd: {error}");
        }
    }

    /// Holds off systemd's timeout for as long as `work` goes on reading or writing.
    pub fn while_working<T>(self, work: impl FnOnce() -> T) -> T {
        if !self.is_ours || env::var_os("NOTIFY_SOCKET").is_none() {
            return work();
        }
        let extend = move || self.tell(&[NotifyState::ExtendTimeoutUsec(EXTEND_BY_MICROSECONDS)]);
        extend();
        thread::scope(|scope| {
            let (_working, done) = mpsc::channel::<()>();
            scope.spawn(move || {
                let mut before = bytes_moved();
                while done.recv_timeout(EXTEND_EVERY) == Err(RecvTimeoutError::Timeout) {
                    let now = bytes_moved();
                    if before.zip(now).is_none_or(|(then, now)| now > then + MIN_PROGRESS_BYTES) {
                        extend();
                    }
                    before = now;
                }
            });
            work()
        })
    }

    /// Vouches for the daemon for as long as a read could be answered.
    pub async fn feed_watchdog(self, store: Arc<Store>) {
        let Some(timeout) = sd_notify::watchdog_enabled().filter(|_| self.is_ours) else { return };
        loop {
            let store = store.clone();
            if tokio::task::spawn_blocking(move || store.await_index()).await.is_ok() {
                self.tell(&[NotifyState::Watchdog]);
            }
            tokio::time::sleep(timeout / 3).await;
        }
    }
}

fn bytes_moved() -> Option<u64> {
    let counts = fs::read_to_string("/proc/self/io").ok()?;
    let lines = counts.lines().filter_map(|line| line.split_once("char: "));
    lines.map(|(_, bytes)| bytes.parse::<u64>().ok()).sum()
}

pub fn start_logging(level: Level) {
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).log_internal_errors(false);
    match logs_to_journal() {
        true => logs.with_max_level(level).event_format(Journal).init(),
        false => logs.with_max_level(level).with_target(false).init(),
    }
}

/// The variable is inherited, so it counts only if it describes our own standard error.
pub fn logs_to_journal() -> bool {
    let stream = env::var("JOURNAL_STREAM").ok().zip(rustix::fs::fstat(io::stderr()).ok());
    stream.is_some_and(|(stream, ours)| stream == format!("{}:{}", ours.st_dev, ours.st_ino))
}

/// One line for each event, after its syslog priority. The journal adds the time.
struct Journal;

impl<S, N> FormatEvent<S, N> for Journal
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let priority = match *event.metadata().level() {
            Level::ERROR => 3,
            Level::WARN => 4,
            Level::INFO => 6,
            _ => 7,
        };
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        writeln!(out, "<{priority}>{}", escape(&message))
    }
}
