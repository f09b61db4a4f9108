//! Sets clients to work on a [`Site`], strikes it with faults, and has the history checked.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use blockd::{Client, Level};
use fastrand::Rng;
use tempfile::TempDir;

use crate::{
    check::{Violation, check},
    history::{Event, Fault, History, Op, Outcome, Recorder},
    support::{Actor, Role, delete_all},
    worker::{Job, Work, Worker},
};

const CLIENTS: usize = 4;
const FAULTS_IN_A_RUN: usize = 25;

/// Faults are spaced by how much the history grows, so that a slow machine tests as much.
const MAX_BYTES_BETWEEN_FAULTS: u64 = 24_000;

/// Waits are counted in steps, so that a run can be suspended.
const STEP: Duration = Duration::from_millis(2);
const MAX_STEPS: usize = 30_000;

/// The daemons under test, however they are started.
pub trait Site {
    /// Where clients connect.
    fn sockets(&self) -> Vec<PathBuf>;

    fn levels(&self) -> Vec<Level> {
        Level::SINGLE_COPY.to_vec()
    }

    fn has_datasets(&self) -> bool {
        true
    }

    /// Ends a daemon in the way that the fault says.
    fn strike(&mut self, fault: Fault, random: &mut Rng);

    /// Does what the fault does to the files, once no client is left that could mind, and starts
    /// the daemon again.
    fn recover(&mut self, fault: Fault, random: &mut Rng);

    /// Whether a daemon has panicked or ended by itself.
    fn trouble(&self) -> Option<String>;

    /// What is still held, once every name is deleted and every client is gone.
    fn leak(&self) -> Option<String>;
}

/// A number from the environment.
pub fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

/// Makes runs with one seed after another, until there have been enough of the `counted` faults.
pub fn repeat(counted: &[Fault], by_default: u64, mut run: impl FnMut(u64) -> History) {
    let first = setting("BLOCKD_TORTURE_SEED").unwrap_or(1);
    let wanted = setting("BLOCKD_TORTURE_FAULTS").unwrap_or(by_default) as usize;
    let (mut faults, mut calls) = (0, 0);
    for seed in first.. {
        let history = run(seed);
        faults += history.outages.iter().filter(|outage| counted.contains(&outage.fault)).count();
        calls += history.calls.len();
        println!("seeds {first} to {seed}: {faults} of {counted:?} among {calls} calls");
        if faults >= wanted {
            break;
        }
    }
}

pub struct Run<'a, S> {
    clients: Vec<(u32, Actor)>,
    pub site: S,
    pub recorder: Recorder,
    /// What a failure is to say of the circumstances.
    pub note: String,
    role: &'a Role,
    seed: u64,
    random: Rng,
    actors: u32,
    dir: TempDir,
}

impl<'a, S: Site> Run<'a, S> {
    /// `role` runs [`crate::worker::main`].
    pub fn new(site: S, role: &'a Role, seed: u64) -> Self {
        let dir = tempfile::Builder::new().prefix("blockd-torture-").tempdir().unwrap();
        let (recorder, random) =
            (Recorder::open(&dir.path().join("history")), Rng::with_seed(seed));
        Self {
            clients: Vec::new(),
            site,
            recorder,
            note: String::new(),
            role,
            seed,
            random,
            actors: 0,
            dir,
        }
    }

    pub fn torture(mut self, faults: &[Fault]) -> History {
        let plan = (0..FAULTS_IN_A_RUN).map(|_| *self.random.choice(faults).unwrap()).collect();
        self.torture_with(plan)
    }

    pub fn torture_with(mut self, mut plan: Vec<Fault>) -> History {
        // The last daemon is left to clean up after killed clients, with no restart to help it.
        plan.extend([Fault::ClientKill; 3]);
        for fault in plan {
            while self.clients.len() < CLIENTS {
                let work = Work::Random {
                    seed: self.random.u64(..),
                    levels: self.site.levels(),
                    has_datasets: self.site.has_datasets(),
                };
                self.spawn(work);
            }
            let goal = self.recorder.bytes() + self.random.u64(1..MAX_BYTES_BETWEEN_FAULTS);
            self.wait(|run| (run.recorder.bytes() < goal).then(|| "the clients hang".into()));
            if self.has_an_ended_client() {
                self.fail("a client has crashed");
            }
            self.recorder.record(Event::Strike(fault));
            self.complete(fault);
        }
        self.kill_clients();
        self.audit();
        let history = self.verify();
        self.drain();
        history
    }

    pub fn spawn(&mut self, work: Work) {
        self.actors += 1;
        let socket = self.random.choice(self.site.sockets()).unwrap();
        let job = Job { actor: self.actors, socket, history: self.recorder.path.clone(), work };
        let path = self.dir.path().join(format!("job-{}", self.actors));
        fs::write(&path, serde_json::to_vec(&job).unwrap()).unwrap();
        self.clients.push((self.actors, self.role.spawn(&path)));
    }

    /// Carries out a fault whose start has been recorded.
    pub fn complete(&mut self, fault: Fault) {
        if fault.ends_daemon() {
            self.site.strike(fault, &mut self.random);
        }
        match fault {
            Fault::ClientKill => {
                let victim = self.random.usize(..self.clients.len());
                self.kill_client(victim)
            }
            // Views map the files, so they do not outlast these.
            Fault::PowerCut | Fault::Damage => self.kill_clients(),
            _ => {}
        }
        self.recorder.record(Event::Struck);
        if fault.ends_daemon() {
            self.site.recover(fault, &mut self.random);
        }
        self.recorder.record(Event::Recovered);
        if fault.ends_daemon() {
            self.audit();
        }
    }

    fn kill_client(&mut self, position: usize) {
        let (actor, process) = self.clients.swap_remove(position);
        drop(process);
        self.recorder.record(Event::Died(actor));
    }

    pub fn has_an_ended_client(&mut self) -> bool {
        self.clients.iter_mut().any(|(_, client)| client.has_ended())
    }

    pub fn kill_clients(&mut self) {
        (0..self.clients.len()).for_each(|_| self.kill_client(0));
    }

    /// Makes calls from this process.
    pub fn call(&self, socket: &Path, ops: impl IntoIterator<Item = Op>) -> Vec<Outcome> {
        let mut worker = Worker::new(0, Client::connect_to(socket).unwrap(), &self.recorder.path);
        ops.into_iter().flat_map(|op| worker.call(op)).collect()
    }

    /// Reads every name, before a new write can hide what became of it.
    pub fn audit(&self) {
        let calls = self.recorder.read().calls;
        let names: BTreeSet<_> = calls.iter().flat_map(|call| call.op.names()).collect();
        for socket in self.site.sockets() {
            self.call(&socket, names.iter().map(|&name| Op::Get(vec![name.clone()])));
        }
    }

    pub fn verify(&mut self) -> History {
        let history = self.recorder.read();
        if let Some(Violation { call, why }) = check(&history) {
            self.fail(&format!("{why}\nin {call}\nafter\n{}", history.leading_to(call)));
        }
        history
    }

    /// Deletes everything, and waits until nothing is held.
    pub fn drain(&mut self) {
        for socket in self.site.sockets() {
            delete_all(&Client::connect_to(socket).unwrap());
        }
        // A daemon may still be at the put of a dead client, if a peer has stalled its transfer.
        let calls = self.recorder.read().calls;
        let unfinished = calls
            .iter()
            .filter(|call| call.outcomes.is_empty() && matches!(call.op, Op::Put { .. }));
        let late: Vec<_> = unfinished.flat_map(|call| call.op.names()).collect();
        self.wait(|run| {
            if let [socket, _, ..] = &run.site.sockets()[..] {
                Client::connect_to(socket).unwrap().delete_many(&late).unwrap();
            }
            thread::sleep(10 * STEP);
            run.site.leak().map(|leak| format!("leak: {leak}"))
        });
    }

    /// Waits until `obstacle` finds none.
    pub fn wait(&mut self, mut obstacle: impl FnMut(&mut Self) -> Option<String>) {
        let mut steps = 0;
        loop {
            let started = std::time::Instant::now();
            if let Some(trouble) = self.site.trouble() {
                self.fail(&trouble);
            }
            let Some(why) = obstacle(self) else { return };
            thread::sleep(STEP);
            steps += (started.elapsed().div_duration_f32(STEP) as usize).min(20);
            if steps > MAX_STEPS {
                self.fail(&why);
            }
        }
    }

    pub fn fail(&mut self, why: &str) -> ! {
        self.kill_clients();
        panic!("a promise is broken: {why}");
    }
}

impl<S> Drop for Run<'_, S> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.dir.disable_cleanup(true);
            let (seed, history) = (self.seed, self.recorder.path.display());
            eprintln!(
                "BLOCKD_TORTURE_SEED={seed} failed. Its whole history is in {history}\n{}",
                self.note
            );
        }
    }
}
