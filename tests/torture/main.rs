//! The promises, under kills, power cuts and failing disks. `docs/testing.md` describes the runs.

#[path = "../common/mod.rs"]
#[allow(dead_code, reason = "each test binary uses its own share")]
mod common;
#[path = "../store/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "each test binary uses its own share")]
mod support;

mod check;
mod history;
mod intercept;
mod machine;
mod network;
mod run;
mod steps;
mod values;
mod worker;

use history::Fault;
use machine::Machine;
use run::Run;
use support::{Role, Volume, with_mounts};

const BUDGETS: &str = "--memory 12m --off-heap 12m --disk 400m";
const VOLUME_BYTES: u64 = 640 << 20;

#[test]
fn kills_break_no_promise() {
    let worker = Role::new(worker::main);
    let faults = [Fault::ClientKill, Fault::ClientKill, Fault::Kill, Fault::Kill, Fault::Stop];
    run::repeat(&[Fault::ClientKill, Fault::Kill], 20, |seed| {
        Run::new(Machine::start(None, BUDGETS), &worker, seed).torture(&faults)
    });
}

#[test]
fn power_cuts_break_no_promise() {
    let worker = Role::new(worker::main);
    let faults =
        [Fault::PowerCut, Fault::PowerCut, Fault::PowerCut, Fault::Kill, Fault::ClientKill];
    with_mounts(|| {
        run::repeat(&[Fault::PowerCut], 10, |seed| {
            let machine = Machine::start(Some(Volume::new(VOLUME_BYTES)), BUDGETS);
            Run::new(machine, &worker, seed).torture(&faults)
        })
    });
}

#[test]
fn flipped_bits_give_no_wrong_byte() {
    let worker = Role::new(worker::main);
    run::repeat(&[Fault::Damage], 15, |seed| {
        Run::new(Machine::start(None, BUDGETS), &worker, seed).torture(&[Fault::Damage])
    });
}

#[test]
fn peers_that_are_killed_paused_cut_off_or_rolled_back_give_no_stale_read() {
    let worker = Role::new(worker::main);
    if network::Network::start().is_none() {
        return support::skip("making network namespaces needs root");
    }
    run::repeat(&[Fault::Peer], 1, |seed| {
        let run = Run::new(network::Network::start().unwrap(), &worker, seed);
        run.torture_with(vec![Fault::Peer; 10])
    });
}
