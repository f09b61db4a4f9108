//! The store, through its client, against real daemons.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unused_imports, reason = "each test binary uses its own share")]
mod support;

mod access;
mod accounting;
mod damage;
mod full;
mod killed_clients;
mod levels;
mod model;
mod responsiveness;
mod restart;
mod startup;
mod tables;
mod values;
mod views;
