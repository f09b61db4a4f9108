//! Gets one partition: from the store, else from the checkpoint, else from its parents.
//!
//! A stack of frames stands in for recursion. A thread claims a block before those that it is
//! computed from, so it only ever waits for an ancestor of what it holds, and cannot deadlock.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use uuid::Uuid;

use super::{
    action::Action,
    node::{Node, Operation, Recipe},
    outputs::ThinOutputs,
    sharing::Footprint,
    shuffle::{Bucket, Shuffle},
};
use crate::{
    client::{
        Source, Table, Value,
        claim::{Claim, Looked, Origin, patiently},
    },
    protocol::{BlockId, Part},
    types::{Context, Error, ErrorKind, Result, check_interrupt},
};

/// How many unstored partitions with several children a thread keeps, for the other children.
const MAX_SHARED: usize = 4;

/// A block has at most two copies, and each that is found damaged is dropped.
const MAX_DAMAGED_READS: usize = 3;

/// After this many steps in a row have passed on memory of their input, the result is copied.
const MAX_LAYERS: u32 = 4;

/// How much of a stored partition is needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Want {
    Rows,
    /// A table that is decoded when it is scanned.
    Handle,
    Batches,
}

#[derive(Clone)]
struct Made {
    table: Table,
    /// What making it again would take, from the nearest stored ancestors.
    cost: Duration,
    /// How many earlier steps' tables it may keep alive.
    layers: u32,
}

enum Step {
    Needs(Frame),
    Made(Made),
    /// A shuffle output has gone to the store, where its readers will look for it.
    Stored,
}

/// A block that waits for its inputs.
struct Frame {
    node: Arc<Node>,
    recipe: Arc<Recipe>,
    part: Part,
    number: u32,
    claim: Option<Claim>,
    inputs: Vec<Table>,
    cost: Duration,
    layers: u32,
    /// For a partition of a shuffle: its share of each output, and the outputs yet to be read.
    buckets: Vec<Option<Bucket>>,
    unread: VecDeque<u32>,
}

pub struct Evaluator<'a> {
    action: &'a Action<'a>,
    shared: VecDeque<(u64, u32, Made)>,
    thin: ThinOutputs,
    pub times: Vec<(Uuid, u64)>,
}

impl<'a> Evaluator<'a> {
    pub fn new(action: &'a Action<'a>) -> Self {
        Self { action, shared: VecDeque::new(), thin: ThinOutputs::default(), times: Vec::new() }
    }

    pub fn partition(&mut self, node: &Arc<Node>, number: u32, want: Want) -> Result<Table> {
        let first = self.start(node, number, want)?;
        Ok(self.drive(first)?.expect("a partition's frame makes a table").table)
    }

    /// Computes an output, unless it is stored or someone else is computing it.
    pub fn shuffle_output(
        &mut self,
        node: &Arc<Node>,
        recipe: &Arc<Recipe>,
        number: u32,
    ) -> Result<()> {
        let name = BlockId { dataset: node.id, part: Part::ShuffleOutput, number }.name();
        match self.look(node, &name, true) {
            Ok(Looked::Missing(_, claim @ Some(_))) => {
                let frame = Frame::new(node, recipe, Part::ShuffleOutput, number, claim);
                self.drive(Step::Needs(frame)).map(drop)
            }
            Err(error) if error.kind() != ErrorKind::Corrupt => Err(error),
            _ => Ok(()),
        }
    }

    fn drive(&mut self, mut step: Step) -> Result<Option<Made>> {
        let mut stack: Vec<Frame> = Vec::new();
        loop {
            self.action.check_running()?;
            match (step, stack.last_mut()) {
                (Step::Needs(frame), _) => stack.push(frame),
                (Step::Made(made), Some(waiting)) => {
                    waiting.inputs.push(made.table);
                    waiting.cost += made.cost;
                    waiting.layers = waiting.layers.max(made.layers);
                }
                (Step::Stored, Some(_)) => {}
                (last, None) => {
                    self.shared.clear();
                    return Ok(if let Step::Made(made) = last { Some(made) } else { None });
                }
            }
            let top = stack.len() - 1;
            step = match self.next_input(&mut stack[top])? {
                Some(step) => step,
                None => self.finish(stack.swap_remove(top))?,
            };
        }
    }

    fn look(&mut self, node: &Node, name: &str, may_claim: bool) -> Result<Looked> {
        let looked = patiently(|| node.client.look(name, may_claim.then_some(self.action.holder)))?;
        // What was read before a claim may be from before the revision that it is for.
        if let Looked::Missing(miss, Some(_)) = &looked {
            self.shared.clear();
            self.thin.note_claim(node.id, miss.revision);
        }
        Ok(looked)
    }

    fn wait(&self, node: &Node, name: &str) -> Result<()> {
        self.action.check_running()?;
        patiently(|| node.client.await_computing(name))
    }

    fn start(&mut self, node: &Arc<Node>, number: u32, want: Want) -> Result<Step> {
        let is_it = |shared: &&(u64, u32, Made)| (shared.0, shared.1) == (node.serial, number);
        if let Some((.., made)) = self.shared.iter().find(is_it) {
            return Ok(Step::Made(made.clone()));
        }
        let (recipe, level) = node.with(|state| (state.recipe.clone(), state.level));
        if let (Some(recipe), None) = (&recipe, level) {
            return Ok(Step::Needs(Frame::new(node, recipe, Part::Partition, number, None)));
        }
        let name = BlockId { dataset: node.id, part: Part::Partition, number }.name();
        let mut damage = Vec::new();
        loop {
            let started = Instant::now();
            let (recipe, checkpoint) = node
                .with(|state| (state.recipe.clone(), state.checkpoint.as_ref().map(|c| c.0.id)));
            let may_claim = recipe.is_some() || (checkpoint.is_some() && want != Want::Handle);
            let read = match self.look(node, &name, may_claim) {
                Ok(Looked::Stored(value, promote)) => {
                    read_stored(node, &name, value, promote, want)
                }
                Ok(Looked::Busy) => {
                    self.wait(node, &name)?;
                    continue;
                }
                Ok(Looked::Missing(miss, claim)) => match (miss.checkpoint, recipe) {
                    (Some(newer), _) if Some(newer.id) != checkpoint => {
                        node.cut(newer, None);
                        continue;
                    }
                    (_, Some(recipe)) => {
                        return Ok(Step::Needs(Frame::new(
                            node,
                            &recipe,
                            Part::Partition,
                            number,
                            claim,
                        )));
                    }
                    _ if checkpoint.is_some() => return self.reload(node, number, want, claim),
                    _ => return Err(damage.pop().unwrap_or_else(|| lost(node, number))),
                },
                Err(error) => Err(error),
            };
            match read {
                Err(error) if is_transient(&error) && damage.len() < MAX_DAMAGED_READS => {
                    damage.push(error)
                }
                read => {
                    return Ok(Step::Made(Made {
                        table: read?,
                        cost: started.elapsed(),
                        layers: 0,
                    }));
                }
            }
        }
    }

    fn reload(
        &mut self,
        node: &Node,
        number: u32,
        want: Want,
        claim: Option<Claim>,
    ) -> Result<Step> {
        let started = Instant::now();
        let table = Table::from_checkpoint(node.open_checkpoint()?, Some(vec![number as usize]))?;
        if want == Want::Handle {
            return Ok(Step::Made(Made { table, cost: Duration::ZERO, layers: 0 }));
        }
        let made = Made { table: table.load()?, cost: started.elapsed(), layers: 0 };
        self.spend(node, made.cost, 1);
        self.keep(node, number, made, claim, true)
    }

    /// The next thing that a frame needs, or none once it can be computed.
    fn next_input(&mut self, frame: &mut Frame) -> Result<Option<Step>> {
        let Recipe { parents, operation } = &*frame.recipe;
        let (parent, number) = match operation {
            Operation::Shuffle(_) if frame.part == Part::Partition => return self.gather(frame),
            Operation::Union(firsts) => {
                let at = firsts.partition_point(|&first| first <= frame.number) - 1;
                (frame.inputs.is_empty().then(|| &parents[at]), frame.number - firsts[at])
            }
            _ => (parents.get(frame.inputs.len()), frame.number),
        };
        parent.map(|parent| self.start(parent, number, Want::Batches)).transpose()
    }

    /// Reads the frame's share of each shuffle output, and stops at one that it must compute.
    fn gather(&mut self, frame: &mut Frame) -> Result<Option<Step>> {
        let Frame { node, recipe, buckets, unread, cost, .. } = frame;
        let (mut busy_in_a_row, mut damaged_in_a_row) = (0, 0);
        while let Some(&number) = unread.front() {
            if let Some(bucket) = self.thin.get(node, number, frame.number) {
                buckets[number as usize] = Some(bucket);
                unread.pop_front();
                continue;
            }
            let started = Instant::now();
            let name = BlockId { dataset: node.id, part: Part::ShuffleOutput, number }.name();
            let read = match self.look(node, &name, true) {
                Ok(Looked::Stored(value, _)) => self.thin.read(node, number, value, frame.number),
                Ok(Looked::Missing(_, claim @ Some(_))) => {
                    self.action.offer_shuffle(node, recipe);
                    // It is read last, so that nothing is mapped while the others are written.
                    unread.rotate_left(1);
                    let output = Frame::new(node, recipe, Part::ShuffleOutput, number, claim);
                    return Ok(Some(Step::Needs(output)));
                }
                Ok(Looked::Missing(miss, None)) => {
                    // Another thread has checkpointed the dataset meanwhile.
                    let info = miss.checkpoint.ok_or_else(|| lost(node, frame.number))?;
                    node.cut(info, None);
                    unread.clear();
                    buckets.clear();
                    break;
                }
                Ok(Looked::Busy) => {
                    busy_in_a_row += 1;
                    if busy_in_a_row > unread.len() {
                        self.wait(node, &name)?;
                    } else {
                        unread.rotate_left(1);
                    }
                    continue;
                }
                Err(error) => Err(error),
            };
            match read {
                Err(error) if is_transient(&error) && damaged_in_a_row < MAX_DAMAGED_READS => {
                    damaged_in_a_row += 1
                }
                read => {
                    buckets[number as usize] = Some(read?);
                    unread.pop_front();
                    (busy_in_a_row, damaged_in_a_row) = (0, 0);
                    *cost += started.elapsed();
                }
            }
        }
        Ok(None)
    }

    fn finish(&mut self, frame: Frame) -> Result<Step> {
        let Frame {
            node, recipe, part, number, claim, mut inputs, cost, mut layers, buckets, ..
        } = frame;
        let place = || format!("in partition {number} of {}", node.title());
        let started = Instant::now();
        let table = match &recipe.operation {
            Operation::Function(function) => {
                let given = Footprint::of(&inputs)?;
                let made = function(number as usize, inputs);
                let made = made.map_err(|cause| Error::function(place(), cause))?.into_loaded()?;
                let is_shared = given.is_shared_with(&made)?;
                layers = if is_shared { (layers + 1) % MAX_LAYERS } else { 0 };
                match is_shared && layers == 0 {
                    true => Table::copy_of(made.batches()?).context(place)?,
                    false => made,
                }
            }
            Operation::Read(read) => check_interrupt().and_then(|()| read(number as usize))?,
            Operation::Union(_) => inputs.swap_remove(0),
            Operation::Shuffle(shuffle) if part == Part::ShuffleOutput => {
                let claim = claim.expect("an output is computed only under a claim");
                self.store_output(&node, shuffle, inputs.swap_remove(0), claim).context(place)?;
                return Ok(Step::Stored);
            }
            Operation::Shuffle(_) if buckets.is_empty() => {
                return self.reload(&node, number, Want::Batches, claim);
            }
            Operation::Shuffle(shuffle) => {
                check_interrupt()?;
                shuffle.merge(buckets.into_iter().flatten().collect()).context(place)?
            }
        };
        self.spend(&node, started.elapsed(), 1);
        self.keep(
            &node,
            number,
            Made { table, cost: cost + started.elapsed(), layers },
            claim,
            false,
        )
    }

    fn store_output(
        &mut self,
        node: &Node,
        shuffle: &Shuffle,
        input: Table,
        mut claim: Claim,
    ) -> Result<()> {
        let started = Instant::now();
        let (pieces, digest) = shuffle.split(input)?;
        let source = || Source::pieces(pieces.iter().map(|piece| piece.as_slice()).collect());
        patiently(|| claim.store(source(), Origin { digest, ..Origin::default() }))?;
        self.spend(node, started.elapsed(), 0);
        self.action.progress.inc_length(1);
        self.action.progress.inc(1);
        Ok(())
    }

    /// Stores a partition if it is to be stored, and if it fits.
    fn keep(
        &mut self,
        node: &Node,
        number: u32,
        mut made: Made,
        claim: Option<Claim>,
        has_checkpoint: bool,
    ) -> Result<Step> {
        if let Some(mut claim) = claim {
            let (schema, batches) = (made.table.schema(), made.table.collect()?);
            let origin = Origin { cost: made.cost, ..Origin::default() };
            let is_optional = claim.is_droppable || has_checkpoint;
            match patiently(|| claim.store(Source::table(schema.clone(), batches.clone()), origin))
            {
                Ok(true) => made.cost = Duration::ZERO,
                Err(error) if !(error.kind() == ErrorKind::StoreFull && is_optional) => {
                    return Err(error).context(|| format!("cannot persist {}", node.title()));
                }
                _ => {}
            }
        }
        if !made.cost.is_zero() && node.children.load(Ordering::Relaxed) > 1 {
            self.shared.truncate(MAX_SHARED - 1);
            // Its cost is counted once, by the child that is given it now.
            self.shared.push_front((
                node.serial,
                number,
                Made { cost: Duration::ZERO, ..made.clone() },
            ));
        }
        Ok(Step::Made(made))
    }

    fn spend(&mut self, node: &Node, time: Duration, runs: u64) {
        self.times.extend(node.spend(time, runs).map(|mean_ns| (node.id, mean_ns)));
    }
}

impl Frame {
    fn new(
        node: &Arc<Node>,
        recipe: &Arc<Recipe>,
        part: Part,
        number: u32,
        claim: Option<Claim>,
    ) -> Self {
        let outputs = match (&recipe.operation, part) {
            (Operation::Shuffle(_), Part::Partition) => recipe.parents[0].partitions,
            _ => 0,
        };
        Self {
            node: node.clone(),
            recipe: recipe.clone(),
            part,
            number,
            claim,
            inputs: Vec::new(),
            cost: Duration::ZERO,
            layers: 0,
            buckets: (0..outputs).map(|_| None).collect(),
            unread: (0..outputs).collect(),
        }
    }
}

fn read_stored(node: &Node, name: &str, value: Value, promote: bool, want: Want) -> Result<Table> {
    match want {
        Want::Rows => Ok(Table::without_columns(value.meta().rows)),
        Want::Handle => value.into_table_in_place(),
        Want::Batches if promote => node.client.promote(name, value)?.into_table()?.load(),
        Want::Batches => value.into_table()?.load(),
    }
}

/// Whether looking again may end differently: a damaged copy is dropped when it is found.
fn is_transient(error: &Error) -> bool {
    error.kind() == ErrorKind::Corrupt
}

fn lost(node: &Node, number: u32) -> Error {
    let message = format!(
        "partition {number} of {} is not stored, and this process does not have the functions that \
         compute it. Run the job that made it again, or delete its name.",
        node.title()
    );
    Error::new(ErrorKind::Lost, message)
}
