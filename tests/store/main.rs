//! The store, through its client, against real daemons.

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, unused_imports, reason = "each test binary uses its own share")]
mod support;

mod access;
mod accounting;
mod damage;
mod disk_full;
mod full;
mod killed_clients;
mod levels;
mod limits;
mod model;
mod responsiveness;
mod restart;
mod startup;
mod surroundings;
mod tables;
mod values;
mod views;
