//! The client's half of the lineage graph: the functions, and a hold on each dataset.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use uuid::Uuid;

use super::{checkpoints::Pending, shuffle::Shuffle};
use crate::{
    checkpoint::Checkpoint,
    client::{
        Client, Table,
        connection::unexpected,
        holder::{next_serial, unforked},
    },
    protocol::{DatasetRequest, Declaration, Hold, Reply, Request, Shape, Token},
    types::{BoxError, CheckpointInfo, DatasetInfo, Level, Result, limits::MAX_LABEL_BYTES},
};

/// About how many datasets and edges are declared in one request.
const DECLARED_AT_ONCE: usize = 4096;

/// The datasets of this process that have been given a name, so that reading the name finds them.
static NAMED: Mutex<BTreeMap<Uuid, Weak<Node>>> = Mutex::new(BTreeMap::new());

type Function = dyn Fn(usize, Vec<Table>) -> Result<Table, BoxError> + Send + Sync;

pub enum Operation {
    /// The caller's function, of a partition's number and that partition of each parent.
    Function(Box<Function>),
    /// A source of our own.
    Read(Box<dyn Fn(usize) -> Result<Table> + Send + Sync>),
    /// With the number of each parent's first partition.
    Union(Vec<u32>),
    Shuffle(Shuffle),
}

pub struct Recipe {
    pub parents: Vec<Arc<Node>>,
    pub operation: Operation,
}

impl Drop for Recipe {
    fn drop(&mut self) {
        self.parents.iter().for_each(|parent| _ = parent.children.fetch_sub(1, Relaxed));
    }
}

#[derive(Default)]
pub struct State {
    pub label: String,
    /// There is none after a checkpoint, or for another process's dataset.
    pub recipe: Option<Arc<Recipe>>,
    pub level: Option<Level>,
    /// With its manifest, once that has been read.
    pub checkpoint: Option<(CheckpointInfo, Option<Checkpoint>)>,
    pub meta: Option<String>,
    pub pending: Option<Pending>,
    pub is_named: bool,
}

pub struct Node {
    pub id: Uuid,
    pub client: Client,
    pub partitions: u32,
    /// Whether it was opened by name, from another process.
    pub is_borrowed: bool,
    pub is_spread: bool,
    /// Whether even one partition may be work for several threads.
    pub follows_shuffle: bool,
    pub children: AtomicUsize,
    pub serial: u64,
    /// The holder that the daemon knows it by, or zero.
    pub held_by: AtomicU64,
    spent_ns: AtomicU64,
    runs: AtomicU64,
    reported_ns: AtomicU64,
    state: Mutex<State>,
}

impl Node {
    pub fn new(client: &Client, label: &str, partitions: u32, recipe: Option<Recipe>) -> Self {
        let parents = recipe.iter().flat_map(|recipe| &recipe.parents);
        parents.clone().for_each(|parent| _ = parent.children.fetch_add(1, Relaxed));
        let is_wide = recipe.as_ref().is_some_and(|r| matches!(r.operation, Operation::Shuffle(_)));
        let follows_shuffle = is_wide || parents.clone().any(|parent| parent.follows_shuffle);
        let (children, held_by, spent_ns, runs, reported_ns) = Default::default();
        let state =
            State { label: shorten(label), recipe: recipe.map(Arc::new), ..State::default() };
        Self {
            id: Uuid::new_v4(),
            client: client.clone(),
            partitions,
            is_borrowed: false,
            is_spread: false,
            follows_shuffle,
            children,
            serial: next_serial(),
            held_by,
            spent_ns,
            runs,
            reported_ns,
            state: Mutex::new(state),
        }
    }

    /// `act` must hand back, and not drop, a recipe that it takes out.
    pub fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        unforked(&self.state, act)
    }

    pub fn recipe(&self) -> Option<Arc<Recipe>> {
        self.with(|state| state.recipe.clone())
    }

    pub fn relabel(&self, label: &str) {
        self.with(|state| state.label = shorten(label));
    }

    /// Its label and id, for an error.
    pub fn title(&self) -> String {
        self.with(|state| state.label.clone())
    }

    /// Adds to the time of its function. Returns the mean for a partition, if that is news.
    pub fn spend(&self, time: Duration, runs: u64) -> Option<u64> {
        let time_ns = time.as_nanos() as u64;
        let spent_ns = self.spent_ns.fetch_add(time_ns, Relaxed) + time_ns;
        let mean_ns = spent_ns.checked_div(self.runs.fetch_add(runs, Relaxed) + runs)?;
        let reported_ns = self.reported_ns.load(Relaxed);
        let is_news = mean_ns.abs_diff(reported_ns) > reported_ns / 4 + 20_000 || reported_ns == 0;
        is_news.then(|| self.reported_ns.store(mean_ns, Relaxed)).map(|()| mean_ns)
    }

    /// Drops its function and its parents, now that a checkpoint stands for them.
    pub fn cut(&self, info: CheckpointInfo, checkpoint: Option<Checkpoint>) {
        let old =
            self.with(|state| (state.checkpoint.replace((info, checkpoint)), state.recipe.take()));
        if old.1.is_some() {
            [&self.spent_ns, &self.runs, &self.reported_ns]
                .iter()
                .for_each(|n| n.store(0, Relaxed));
        }
    }

    pub fn remember_as_named(self: &Arc<Self>) {
        self.with(|state| state.is_named = true);
        unforked(&NAMED, |named| named.insert(self.id, Arc::downgrade(self)));
    }

    pub fn named(id: Uuid) -> Option<Arc<Self>> {
        unforked(&NAMED, |named| named.get(&id).cloned())?.upgrade()
    }

    /// Visits each ancestor that `wanted` accepts, and then itself: parents before their children.
    pub fn walk(
        self: &Arc<Self>,
        wanted: impl Fn(&Self) -> bool,
        mut visit: impl FnMut(Arc<Self>) -> Result<()>,
    ) -> Result<()> {
        let (mut stack, mut seen) = (vec![(self.clone(), false)], HashSet::new());
        while let Some((node, has_parents_behind)) = stack.pop() {
            if has_parents_behind {
                visit(node)?;
            } else if wanted(&node) && seen.insert(node.serial) {
                let recipe = node.recipe();
                stack.push((node, true));
                stack.extend(recipe.iter().flat_map(|r| &r.parents).map(|p| (p.clone(), false)));
            }
        }
        Ok(())
    }

    /// Tells the daemon of the datasets up to this one that it does not know this process to hold.
    fn declare(self: &Arc<Self>) -> Result<()> {
        let is_new = |node: &Self| node.client.current_holder() != Some(node.held_by.load(Relaxed));
        let (mut batch, mut weight) = (Vec::new(), 0);
        self.walk(is_new, |node| {
            let declaration = node.declaration()?;
            weight += 1 + declaration.shape.parents.len();
            let is_last = Arc::ptr_eq(&node, self);
            batch.push((node, declaration));
            if is_last || weight >= DECLARED_AT_ONCE {
                let declarations = batch.iter().map(|(_, declared)| declared.clone()).collect();
                self.client.ask_of_datasets(DatasetRequest::Declare(declarations))?;
                for (node, declared) in batch.drain(..) {
                    node.held_by.store(declared.hold.token.holder, Relaxed);
                }
                weight = 0;
            }
            Ok(())
        })
    }

    fn declaration(&self) -> Result<Declaration> {
        let token = Token { holder: self.client.holder()?, serial: self.serial };
        Ok(self.with(|state| {
            let parents = state.recipe.iter().flat_map(|recipe| &recipe.parents);
            let shuffle_outputs = match state.recipe.as_deref() {
                Some(Recipe { parents, operation: Operation::Shuffle(_) }) => parents[0].partitions,
                _ => 0,
            };
            let shape = Shape {
                label: state.label.clone(),
                partitions: self.partitions,
                parents: parents.map(|parent| parent.id).collect(),
                shuffle_outputs,
                is_spread: self.is_spread,
                checkpoint: state.checkpoint.as_ref().map(|(info, _)| info.clone()),
            };
            let hold = Hold { token, computes: !self.is_borrowed, pins: false };
            Declaration { id: self.id, shape, level: state.level.unwrap_or(Level::NONE), hold }
        }))
    }

    /// Makes a request about this dataset, once the daemon knows it. Returns what it is then.
    pub fn ask(self: &Arc<Self>, request: impl Fn() -> DatasetRequest) -> Result<DatasetInfo> {
        self.client.as_holder(|_| {
            self.declare()?;
            self.client.ask_of_datasets(request())?.0.pop().ok_or_else(unexpected)
        })
    }

    pub fn describe(self: &Arc<Self>) -> Result<DatasetInfo> {
        self.ask(|| DatasetRequest::Report { id: self.id, compute_ns: Vec::new() })
    }

    /// Takes what must go with it, so that a long chain is freed in a loop and in one request.
    fn retire(&mut self, holds: &mut Vec<(Uuid, Token)>) -> Option<Arc<Recipe>> {
        let holder = mem::take(self.held_by.get_mut());
        if holder != 0 && self.client.current_holder() == Some(holder) {
            holds.push((self.id, Token { holder, serial: self.serial }));
        }
        let state = self.state.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        if mem::take(&mut state.is_named) {
            unforked(&NAMED, |named| named.remove(&self.id));
        }
        state.recipe.take()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let mut holds = Vec::new();
        let mut recipes = Vec::from_iter(self.retire(&mut holds));
        while let Some(recipe) = recipes.pop() {
            let parents = Arc::into_inner(recipe).map(|mut recipe| mem::take(&mut recipe.parents));
            for parent in parents.into_iter().flatten() {
                parent.children.fetch_sub(1, Relaxed);
                recipes
                    .extend(Arc::into_inner(parent).and_then(|mut last| last.retire(&mut holds)));
            }
        }
        if !holds.is_empty() {
            self.client.release(holds);
        }
    }
}

impl Client {
    pub(super) fn ask_of_datasets(
        &self,
        request: DatasetRequest,
    ) -> Result<(Vec<DatasetInfo>, Option<String>)> {
        match self.ask(&Request::Datasets(request))? {
            Reply::Datasets(infos, meta) => Ok((infos, meta)),
            _ => Err(unexpected()),
        }
    }
}

fn shorten(label: &str) -> String {
    label[..label.floor_char_boundary(MAX_LABEL_BYTES)].to_owned()
}
