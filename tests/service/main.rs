//! The daemon as a service: its settings, systemd, its group, and the package.

mod config;
mod group;
mod package;
mod reload;
#[path = "../store/support/role.rs"]
#[allow(dead_code, reason = "the store's tests use the rest")]
mod role;
mod support;
mod systemd;

use support::PATIENCE;
