//! Random calls, checked against a map.

use std::{collections::BTreeMap, sync::LazyLock, thread};

use blockd::{Client, ErrorKind::*, Kind, Level, Result, Source, Tier, View};
use fastrand::Rng;

use crate::support::*;

/// Every value is a slice of this: half of it compresses, and half does not.
static SOURCE: LazyLock<Vec<u8>> =
    LazyLock::new(|| [noise(1, 12 * MIB), prose(1, 12 * MIB)].concat());

struct Expected {
    /// `None` once it is lost.
    bytes: Option<&'static [u8]>,
    level: Level,
}

/// The names under one prefix, which nothing else writes.
struct Model {
    store: Client,
    prefix: String,
    random: Rng,
    values: BTreeMap<String, Expected>,
    views: Vec<(View, &'static [u8])>,
    refusals: usize,
}

impl Model {
    fn new(store: &Client, seed: u64) -> Self {
        let (values, views, refusals) = Default::default();
        let (prefix, random) = (format!("seed {seed}/"), Rng::with_seed(seed));
        Self { store: store.clone(), prefix, random, values, views, refusals }
    }

    fn name(&mut self) -> String {
        format!("{}{}", self.prefix, self.random.u8(..20))
    }

    fn bytes(&mut self) -> &'static [u8] {
        let len = match self.random.u8(..20) {
            ..6 => self.random.usize(..2000),
            6..10 => 64 * KIB - 2 + self.random.usize(..5),
            10..14 => self.random.usize(..MIB),
            14..17 => 2 * MIB - 2 + self.random.usize(..5),
            17..19 => self.random.usize(..5 * MIB),
            _ => self.random.usize(..11 * MIB),
        };
        &SOURCE[self.random.usize(..SOURCE.len() - len)..][..len]
    }

    /// The disk is large, so only a level without it may be refused.
    fn was_stored(&mut self, outcome: Result<()>, level: Level) -> bool {
        let Err(error) = outcome else { return true };
        assert!(error.kind() == StoreFull && !level.use_disk(), "{error:?}");
        self.refusals += 1;
        false
    }

    fn put(&mut self, level: Level) {
        let values: Vec<_> =
            (0..self.random.usize(1..4)).map(|_| (self.name(), self.bytes())).collect();
        let pairs = values.iter().map(|(name, bytes)| (&**name, *bytes));
        let outcome = match (self.random.bool(), &values[..]) {
            (true, [(name, bytes)]) => {
                self.store.create(name, Kind::Bytes, bytes.len() as u64, level).and_then(|mut d| {
                    d.copy_from_slice(bytes);
                    d.publish()
                })
            }
            (true, _) => self.store.put_many(pairs.map(|(n, b)| (n, Source::reader(b))), level),
            (false, _) => self.store.put_many(pairs, level),
        };
        if self.was_stored(outcome, level) {
            let expect = |(name, bytes)| (name, Expected { bytes: Some(bytes), level });
            self.values.extend(values.into_iter().map(expect));
        }
    }

    fn check_read(&mut self, name: &str, read: Result<View>) {
        match self.values.get(name).map(|value| value.bytes) {
            None => assert_fails(read, NotFound, name),
            Some(None) => assert_fails(read, Lost, name),
            Some(Some(bytes)) => {
                let view = read.unwrap();
                assert!(*view == *bytes, "{name:?} has other bytes");
                if self.random.u8(..6) == 0 {
                    self.views.push((view, bytes));
                }
            }
        }
    }

    fn persist(&mut self, name: &str, level: Level) {
        let outcome = self.store.persist(name, level);
        match self.values.get(name).map(|value| value.bytes) {
            None => assert_fails(outcome, NotFound, name),
            Some(None) => assert_fails(outcome, Lost, name),
            Some(_) if self.was_stored(outcome, level) => {
                self.values.get_mut(name).unwrap().level = level
            }
            Some(_) => {}
        }
    }

    fn release_views(&mut self, kept: usize) {
        while self.views.len() > kept {
            let (view, bytes) = self.views.swap_remove(self.random.usize(..self.views.len()));
            assert!(*view == *bytes, "a view under {:?} has changed", self.prefix);
        }
    }

    fn step(&mut self) {
        let (name, level) = (self.name(), self.random.choice(Level::SINGLE_COPY).unwrap());
        match self.random.u8(..100) {
            ..30 => self.put(level),
            30..65 => self.check_read(&name, self.store.get(&name)),
            65..70 => {
                let names = [name, self.name(), self.name(), self.name()];
                for (name, value) in names.iter().zip(self.store.get_many(&names).unwrap()) {
                    self.check_read(name, value.and_then(|value| value.into_view()));
                }
            }
            70..85 => self.persist(&name, level),
            85..95 => {
                assert_eq!(self.store.delete(&name).unwrap(), self.values.remove(&name).is_some())
            }
            95..99 => self.check_listing(),
            _ => self.flush(),
        }
        self.release_views(5);
    }

    fn flush(&self) {
        self.store.flush().unwrap();
        for info in self.store.list(&self.prefix).unwrap() {
            let must_be_on_disk = info.level.use_disk() && info.level.use_memory() && !info.lost;
            assert!(!must_be_on_disk || info.stored.disk > 0, "{info:?}");
        }
    }

    fn check_listing(&self) {
        let listed = self.store.list(&self.prefix).unwrap();
        let listed: Vec<_> = (listed.iter())
            .map(|info| (&info.name, info.level, (!info.lost).then_some(info.size as usize)))
            .collect();
        let expected: Vec<_> = (self.values.iter())
            .map(|(name, value)| (name, value.level, value.bytes.map(<[u8]>::len)))
            .collect();
        assert_eq!(listed, expected);
        for (tier, stats) in self.store.stats().unwrap().tiers.iter() {
            assert!(stats.used <= stats.capacity, "{tier}: {stats:?}");
        }
    }

    fn restart(&mut self, daemon: &mut Daemon, is_kill: bool) {
        for (name, value) in &mut self.values {
            let is_saved = match is_kill {
                true => daemon.tiers_of(name).contains(&Tier::Disk),
                false => value.level.use_disk(),
            };
            value.bytes = value.bytes.filter(|_| is_saved || !value.level.use_memory());
        }
        if is_kill {
            daemon.kill_and_restart()
        } else {
            daemon.stop_and_restart()
        }
        self.check_listing();
    }

    fn finish(mut self) {
        for name in self.values.keys().cloned().collect::<Vec<_>>() {
            self.check_read(&name, self.store.get(&name));
            assert!(self.store.delete(&name).unwrap());
        }
        self.release_views(0);
        assert!(self.refusals > 0, "the budgets were never met under {:?}", self.prefix);
    }
}

/// `BLOCKD_MODEL_SEEDS=500` searches for longer.
#[test]
fn store_behaves_as_a_map_through_spills_stops_and_kills() {
    let seeds = std::env::var("BLOCKD_MODEL_SEEDS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut daemon = Daemon::start("--memory 10m --off-heap 8m");
        let mut model = Model::new(&daemon, seed);
        for _ in 0..800 {
            match model.random.u8(..100) {
                0 => model.restart(&mut daemon, true),
                1 => model.restart(&mut daemon, false),
                _ => model.step(),
            }
        }
        model.finish();
        assert_drains(&daemon);
    }
}

#[test]
fn threads_that_compete_for_the_tiers_each_see_their_own_map() {
    let daemon = Daemon::start("--memory 24m --off-heap 24m");
    thread::scope(|scope| {
        for seed in 100..106 {
            let mut model = Model::new(&daemon, seed);
            scope.spawn(move || {
                (0..400).for_each(|_| model.step());
                model.finish();
            });
        }
    });
    assert_drains(&daemon);
}

#[test]
fn threads_that_share_names_see_only_whole_values() {
    let store = Daemon::start("--memory 8m --off-heap 8m");
    let value = |tag: u8| vec![tag; [900, 70 * KIB, 3 * MIB][usize::from(tag) % 3]];
    let churn = |seed| {
        let mut random = Rng::with_seed(seed);
        for _ in 0..600 {
            let name = random.u8(..6).to_string();
            let level = random.choice(Level::SINGLE_COPY).unwrap();
            let outcome = match random.u8(..20) {
                ..6 => store.put(&name, &value(random.u8(..)), level),
                6..14 => store.get(&name).map(|view| assert!(*view == value(view[0]))),
                14..18 => store.persist(&name, level),
                18 => store.delete(&name).map(drop),
                _ => store.flush(),
            };
            if let Err(error) = outcome {
                assert!(matches!(error.kind(), NotFound | StoreFull), "{error:?}");
            }
        }
    };
    thread::scope(|scope| (0..6).for_each(|seed| drop(scope.spawn(move || churn(seed)))));
    delete_all(&store);
    assert_drains(&store);
}
