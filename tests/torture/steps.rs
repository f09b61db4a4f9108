//! Interrupts each step of a checkpoint, a spill, a replace, a delete and a start, in turn.

use std::{
    path::Path,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use blockd::{Client, Level, PrivateDaemon};
use rustix::process::{Pid, Signal, kill_process};

use crate::{
    history::{Event, Fault, Op, Outcome, Recorder, Way},
    intercept::{Interceptor, Step, Verdict},
    machine::{Machine, program},
    run::{Run, Site, setting},
    support::*,
    values::Value,
    worker::{self, Work},
};

const BUDGETS: &str = "--memory 4m --off-heap 4m --disk 200m";
const LARGE: usize = 2 * MIB + 100 * KIB;
const MEDIUM: usize = 200 * KIB;
const SMALL: usize = 1000;

/// How many steps fail in a row, which is enough to fail the attempts to recover too.
const FAILURES_IN_A_ROW: usize = 12;

#[derive(Clone, Copy, Debug)]
enum Blow {
    /// Everything ends just before the step.
    End(Fault),
    /// The step and so many after it fail with this error.
    Fail(i32, usize),
}

const BLOWS: [Blow; 4] = [
    Blow::End(Fault::PowerCut),
    Blow::End(Fault::Kill),
    Blow::Fail(libc::EIO, 1),
    Blow::Fail(libc::ENOSPC, FAILURES_IN_A_ROW),
];

/// Makes puts, each of a value of its own.
struct Puts<'a> {
    serial: u64,
    volume: &'a Path,
}

impl Puts<'_> {
    fn by(&mut self, way: Way, name: &str, len: usize, level: Level) -> Op {
        self.serial += 1;
        Op::put(name, Value::new(self.serial, len), level, way)
    }

    fn of(&mut self, name: &str, len: usize, level: Level) -> Op {
        self.by(Way::Slice, name, len, level)
    }
}

/// The calls that set the scene, and those that are interrupted.
type Scene = fn(&mut Puts) -> [Vec<Op>; 2];

#[test]
fn each_step_of_a_checkpoint() {
    interrupt(&Role::new(worker::main), |put| {
        let path = format!("{}/saved/{}", put.volume.display(), put.serial);
        let mut save = |name: &str| put.by(Way::Checkpoint, name, MEDIUM, Level::NONE);
        [vec![save("a")], vec![save("a"), save(&path)]]
    });
}

#[test]
fn each_step_of_a_spill() {
    interrupt(&Role::new(worker::main), |put| {
        let (memory, off_heap) = (Level::MEMORY_AND_DISK, Level::OFF_HEAP_AND_DISK);
        let scene = vec![
            Op::Delete(vec!["e".into(), "f".into()]),
            put.of("a", LARGE, off_heap),
            put.of("b", SMALL, off_heap),
            Op::Flush,
            put.of("c", LARGE, memory),
            put.of("d", MEDIUM, memory),
        ];
        let evict = [("e", Level::OFF_HEAP), ("f", Level::MEMORY_ONLY)];
        let mut calls = evict.map(|(name, level)| put.of(name, 3 * MIB, level)).to_vec();
        calls.push(Op::Flush);
        [scene, calls]
    });
}

#[test]
fn each_step_of_a_replace() {
    interrupt(&Role::new(worker::main), |put| {
        let (disk, off_heap, memory) = (Level::DISK_ONLY, Level::OFF_HEAP, Level::MEMORY_ONLY);
        let scene = vec![
            put.of("a", LARGE, disk),
            put.of("b", SMALL, disk),
            put.of("c", MEDIUM, off_heap),
            put.of("d", SMALL, off_heap),
            put.of("e", SMALL, memory),
            put.of("f", MEDIUM, off_heap),
            Op::Flush,
        ];
        let calls = vec![
            put.of("a", LARGE, disk),
            put.of("b", SMALL, memory),
            put.by(Way::InPlace, "c", MEDIUM, off_heap),
            put.of("d", SMALL, off_heap),
            Op::Persist("f".into(), disk),
            put.by(Way::Dataset, "e", SMALL, disk),
        ];
        [scene, calls]
    });
}

#[test]
fn each_step_of_a_delete() {
    interrupt(&Role::new(worker::main), |put| {
        let scene = vec![
            put.of("a", LARGE, Level::DISK_ONLY),
            put.of("b", SMALL, Level::DISK_ONLY),
            put.of("c", MEDIUM, Level::OFF_HEAP),
            put.by(Way::Checkpoint, "d", SMALL, Level::NONE),
            Op::Flush,
        ];
        let deletes = ["a", "b", "c", "d"].map(|name| Op::Delete(vec![name.into()]));
        // A survey sweeps, so the steps that free the space are taken too.
        [scene, deletes.into_iter().chain([Op::Survey]).collect()]
    });
}

fn with_interceptor(test: impl FnOnce(&Interceptor) + Send) {
    with_mounts(|| match Interceptor::install() {
        Some(interceptor) => test(&interceptor),
        None => skip("the kernel does not let it intercept system calls"),
    });
}

/// Every so many steps, from one that the seed and `turn` choose.
fn steps(turn: usize) -> impl Iterator<Item = usize> {
    let stride = setting("BLOCKD_TORTURE_STRIDE").unwrap_or(13) as usize;
    let seed = setting("BLOCKD_TORTURE_SEED").unwrap_or(1) as usize;
    ((seed + 3 * turn) % stride..).step_by(stride)
}

fn interrupt(role: &Role, scene: Scene) {
    with_interceptor(|interceptor| {
        let volume = Volume::new(256 << 20);
        let root = volume.path().to_owned();
        let mut run = Run::new(Machine::start(Some(volume), BUDGETS), role, 1);
        let mut puts = Puts { serial: 0, volume: &root };
        for (turn, blow) in BLOWS.into_iter().enumerate() {
            let mut count = 0;
            for number in steps(turn) {
                let [before, calls] = scene(&mut puts);
                let socket = &run.site.sockets()[0];
                assert!(run.call(socket, before).iter().all(|outcome| *outcome == Outcome::Done));
                let step = strike(&mut run, interceptor, &root, calls, blow, number);
                run.verify();
                count += 1;
                if step.is_none() {
                    break;
                }
            }
            println!("{blow:?} at {count} places");
        }
        run.drain();
    });
}

/// Returns the step that was struck, unless the calls had ended by then.
fn strike(
    run: &mut Run<Machine>,
    interceptor: &Interceptor,
    root: &Path,
    calls: Vec<Op>,
    blow: Blow,
    number: usize,
) -> Option<Step> {
    let fault = if let Blow::End(fault) = blow { fault } else { Fault::FailingDisk };
    let struck = Arc::new(Mutex::new(None));
    let (recorder, found, mut taken) = (Recorder::open(&run.recorder.path), struck.clone(), 0);
    interceptor.arm(root.into(), move |step| {
        let frees = ["remove", "truncate"].contains(&step.action);
        if frees && matches!(blow, Blow::Fail(libc::ENOSPC, _)) {
            return Verdict::Allow;
        }
        taken += 1;
        if taken == number + 1 {
            recorder.record(Event::Strike(fault));
            *found.lock().unwrap() = Some(step.clone());
        }
        match blow {
            _ if taken <= number => Verdict::Allow,
            Blow::End(_) => Verdict::Hold,
            Blow::Fail(errno, count) if taken <= number + count => Verdict::Fail(errno),
            Blow::Fail(..) => Verdict::Allow,
        }
    });
    run.spawn(Work::Script(calls));
    let is_held = || fault.ends_daemon() && struck.lock().unwrap().is_some();
    run.wait(|run| (!is_held() && !run.has_an_ended_client()).then(|| "the client hangs".into()));
    if is_held() {
        run.site.kill();
    }
    run.kill_clients();
    interceptor.disarm();
    let step = struck.lock().unwrap().take();
    run.note = format!("{blow:?} at step {number}, {step:?}");
    if step.is_none() {
        run.recorder.record(Event::Strike(fault));
    }
    if fault == Fault::FailingDisk {
        let store = Client::connect_to(&run.site.sockets()[0]).unwrap();
        let probe = || store.put("probe", "it works again", Level::DISK_ONLY);
        run.wait(|_| probe().err().map(|error| format!("writes still fail: {error}")));
        run.complete(fault);
        // What was acknowledged while the disk failed must be as safe as anything else.
        run.audit();
        run.recorder.record(Event::Strike(Fault::PowerCut));
    }
    run.complete(if fault.ends_daemon() { fault } else { Fault::PowerCut });
    step
}

#[test]
fn each_step_of_a_first_start_and_of_a_recovery() {
    with_interceptor(|interceptor| {
        let (volume, scratch) = (Volume::new(256 << 20), tempfile::tempdir().unwrap());
        let (bytes, socket) = (noise(1, LARGE), scratch.path().join("socket"));
        for number in steps(0) {
            let dir = volume.path().join("new").join(number.to_string());
            let start = || PrivateDaemon::start(program(), &dir, [Path::new("--socket"), &socket]);
            let start_after_a_cut = || {
                let mut taken = 0;
                interceptor.arm(volume.path().into(), move |step| {
                    taken += 1;
                    if taken <= number {
                        return Verdict::Allow;
                    }
                    let _ = kill_process(Pid::from_raw(step.thread as i32).unwrap(), Signal::KILL);
                    Verdict::Hold
                });
                let was_cut_short = start().and_then(|mut daemon| daemon.kill()).is_err();
                interceptor.disarm();
                volume.cut_power();
                (
                    start().unwrap_or_else(|error| panic!("after step {number}: {error}")),
                    was_cut_short,
                )
            };
            let (mut daemon, first_was_cut_short) = start_after_a_cut();
            let values = [("large", &bytes[..]), ("small", &bytes[..SMALL])];
            daemon.client().put_many(values, Level::DISK_ONLY).unwrap();
            daemon.kill().unwrap();
            let (mut daemon, second_was_cut_short) = start_after_a_cut();
            values.iter().for_each(|(name, bytes)| assert_holds(daemon.client(), name, bytes));
            daemon.kill().unwrap();
            std::fs::remove_dir_all(dir).unwrap();
            if !first_was_cut_short && !second_was_cut_short {
                break;
            }
        }
    });
}

#[test]
fn spilled_and_synced_values_survive_a_power_cut_with_no_flush() {
    with_interceptor(|interceptor| {
        let volume = Volume::new(256 << 20);
        let mut machine = Machine::start(Some(volume), BUDGETS);
        let store = Client::connect_to(&machine.sockets()[0]).unwrap();
        let (bytes, mut random) = (noise(1, LARGE), fastrand::Rng::with_seed(0));
        let values = [("large", &bytes[..]), ("small", &bytes[..SMALL])];
        let mut cut_and_check = |machine: &mut Machine| {
            machine.kill();
            machine.recover(Fault::PowerCut, &mut random);
            values.iter().for_each(|(name, bytes)| assert_holds(&store, name, bytes));
            delete_all(&store);
        };
        store.put_many(values, Level::MEMORY_AND_DISK).unwrap();
        store.put("filler", &vec![0; 4 * MIB], Level::MEMORY_ONLY).unwrap();
        cut_and_check(&mut machine);

        let is_synced = Arc::new(AtomicBool::new(false));
        let (seen, mut files_are_synced) = (is_synced.clone(), false);
        store.put_many(values, Level::OFF_HEAP).unwrap();
        interceptor.arm(machine.dir.clone(), move |step| {
            files_are_synced |= step.action == "sync" && step.path.ends_with("small");
            seen.fetch_or(files_are_synced && step.path.ends_with("SYNCED"), SeqCst);
            Verdict::Allow
        });
        eventually("the daemon has synced by itself", || is_synced.load(SeqCst));
        interceptor.disarm();
        cut_and_check(&mut machine);
    });
}

#[test]
fn failed_fsync_is_made_good_by_writing_again_and_not_by_another_fsync() {
    with_interceptor(|interceptor| {
        let store = Daemon::start("");
        let (steps, is_failing) =
            (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(true)));
        let (log, fails) = (steps.clone(), is_failing.clone());
        interceptor.arm(store.off_heap_dir(), move |step| {
            let mut log = log.lock().unwrap();
            if step.action == "sync" && fails.load(SeqCst) {
                log.clear();
                return Verdict::Fail(libc::EIO);
            }
            log.push((step.action, step.path.clone()));
            Verdict::Allow
        });
        let bytes = noise(1, MEDIUM);
        store
            .put_many([("large", &bytes[..]), ("small", &bytes[..SMALL])], Level::OFF_HEAP)
            .unwrap();
        assert_fails(store.flush(), blockd::ErrorKind::Io, "cannot sync the off-heap files");
        assert_fails(store.stop(), blockd::ErrorKind::Io, "cannot sync the off-heap files");
        is_failing.store(false, SeqCst);
        store.flush().unwrap();
        interceptor.disarm();
        for file in files_under(&store.off_heap_dir()) {
            let steps = steps.lock().unwrap();
            let mut actions = steps.iter().filter(|step| step.1 == file).map(|step| step.0);
            assert_eq!((actions.next(), actions.next_back()), (Some("write"), Some("sync")));
        }
    });
}
