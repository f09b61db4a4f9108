//! Drives the real `blockctl` against real daemons.

mod checkpoints;
mod daemon;
mod export;
mod import;
mod listing;
mod operating;
mod support;
mod values;
