//! The time by which values expire: the calendar's at the daemon's start, plus the time that has
//! really passed. So setting the system's clock neither ends a TTL early nor stretches it.
//!
//! The catalog, clients and peers are given times by the calendar as it is now set.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::SystemTime,
};

use rustix::time::{ClockId, clock_gettime};

use crate::types::units::millis;

/// Two clocks cannot be read at one instant, so a smaller difference is not taken for a step.
const MIN_STEP_MS: u64 = 1000;

static FIRST_BOOT_MS: LazyLock<i64> = LazyLock::new(boot_ms);
static STEP_MS: AtomicI64 = AtomicI64::new(0);

/// Must precede the reading of the catalog, whose times are taken as they are.
pub fn start() {
    LazyLock::force(&FIRST_BOOT_MS);
}

pub fn now_ms() -> u64 {
    (*FIRST_BOOT_MS + uptime_ms()).max(0) as u64
}

/// One time by both clocks.
#[derive(Clone, Copy)]
pub struct Moment {
    pub now_ms: u64,
    pub calendar_ms: u64,
}

impl Moment {
    pub fn now() -> Self {
        let now_ms = now_ms();
        Self { now_ms, calendar_ms: to_calendar(now_ms) }
    }
}

pub fn calendar_ms() -> u64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub fn to_calendar(time_ms: u64) -> u64 {
    time_ms.saturating_add_signed(step_ms())
}

pub fn from_calendar(time_ms: u64) -> u64 {
    time_ms.saturating_add_signed(-step_ms())
}

/// How far the calendar has been set forward since the start.
fn step_ms() -> i64 {
    let step_ms = boot_ms() - *FIRST_BOOT_MS;
    if step_ms.abs_diff(STEP_MS.load(Ordering::Relaxed)) >= MIN_STEP_MS {
        STEP_MS.store(step_ms, Ordering::Relaxed);
    }
    STEP_MS.load(Ordering::Relaxed)
}

/// It counts the time that the machine was suspended.
fn uptime_ms() -> i64 {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}

fn boot_ms() -> i64 {
    // A thread that loses its core between the readings would see a step where there is none.
    loop {
        let (before, calendar, after) = (uptime_ms(), calendar_ms() as i64, uptime_ms());
        if after - before <= 1 {
            return calendar - after;
        }
    }
}
