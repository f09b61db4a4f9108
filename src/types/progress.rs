//! Progress on standard error: only on a terminal, and only once the work has proved long.

use std::{
    io::{self, IsTerminal},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

const DELAY: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

/// How much work there is.
pub enum Total {
    /// So many bytes.
    Bytes(u64),
    /// Bytes, but not how many.
    UnknownBytes,
    /// So many rows.
    Rows(u64),
    /// So many partitions.
    Partitions(u64),
    /// There is no telling.
    Unknown,
}

/// Does `work`, which advances the bar that it is given.
pub fn show<T>(doing: &'static str, total: Total, work: impl FnOnce(&ProgressBar) -> T) -> T {
    if !io::stderr().is_terminal() {
        return work(&ProgressBar::hidden());
    }
    let (len, template) = match total {
        Total::Bytes(len) => (Some(len), "{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left"),
        Total::Rows(len) => {
            (Some(len), "{msg} {wide_bar} {human_pos} of {human_len} rows, {eta} left")
        }
        Total::Partitions(len) => {
            (Some(len), "{msg} {wide_bar} {pos} of {len} partitions, {elapsed}")
        }
        Total::UnknownBytes => (None, "{spinner} {msg} {bytes}, {bytes_per_sec}"),
        Total::Unknown => (None, "{spinner} {msg} {elapsed}"),
    };
    let bar = &ProgressBar::with_draw_target(len, ProgressDrawTarget::hidden())
        .with_style(ProgressStyle::with_template(template).expect("the templates are well formed"))
        .with_message(doing);
    thread::scope(|scope| {
        let (_working, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            if done.recv_timeout(DELAY) == Err(RecvTimeoutError::Timeout) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                while done.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                    bar.tick();
                }
                bar.finish_and_clear();
            }
        });
        work(bar)
    })
}

/// Does `work`, which cannot say how far it is.
pub fn during<T>(doing: &'static str, work: impl FnOnce() -> T) -> T {
    show(doing, Total::Unknown, |_| work())
}
