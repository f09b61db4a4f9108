//! Small values, where the time goes to the call itself.

use std::thread;

use blockd::{Client, Level};
use redis::Commands;

use crate::{
    Result,
    harness::{Daemon, MIB, medians, names, noise, seconds, seconds_each},
    peers::{Redis, socket_round_trip},
    report::versus,
};

fn check(read: &[u8], value: &[u8]) -> Result<()> {
    // One byte, as a reader of a view pays only for what it touches.
    if read.len() == value.len() && read.last() == value.last() {
        Ok(())
    } else {
        Err("wrong bytes".into())
    }
}

pub fn single() -> Result<()> {
    let (store, server) = (Daemon::start(&["--memory", "1g"])?, Redis::start()?);
    let mut redis = server.connect()?;
    for (size, len, count) in [("1 KiB", 1 << 10, 20_000), ("1 MiB", MIB, 300)] {
        let (value, names) = (noise(len)?, names(count));
        let ours = |level| -> Result<[f64; 2]> {
            let put = seconds_each(&names, |name| Ok(store.put(name, &*value, level)?))?;
            let get = seconds_each(&names, |name| check(&store.get(name)?, &value))?;
            store.delete_many(&names)?;
            // Has the daemon finish freeing before anything else is timed.
            store.stats()?;
            Ok([put, get])
        };
        let [put, get, file_put, file_get, redis_put, redis_get, trip] = medians(5, || {
            let ([put, get], [file_put, file_get]) =
                (ours(Level::MEMORY_ONLY)?, ours(Level::default())?);
            let redis_put = seconds_each(&names, |name| Ok(redis.set(name, &*value)?))?;
            let redis_get =
                seconds_each(&names, |name| check(&redis.get::<_, Vec<u8>>(name)?, &value))?;
            redis.del::<_, ()>(&names)?;
            Ok([put, get, file_put, file_get, redis_put, redis_get, socket_round_trip()?])
        })?;
        let is_small = len < MIB;
        let [put_target, get_target] = if is_small { [2.0, 5.0] } else { [4.0, 2.0] };
        versus(&format!("put {size}"), put, "Redis", redis_put, Some(put_target));
        versus(
            &format!("put {size}, default level"),
            file_put,
            "Redis",
            redis_put,
            is_small.then_some(put_target),
        );
        versus(&format!("get {size}, each key once"), get, "Redis", redis_get, Some(get_target));
        versus("", get, "polled socket round trip", trip, None);
        versus(
            &format!("get {size}, default level"),
            file_get,
            "Redis",
            redis_get,
            Some(get_target),
        );
    }
    Ok(())
}

pub fn batched() -> Result<()> {
    const CLIENTS: usize = 16;
    const BATCH: usize = 100;
    let (store, server) = (Daemon::start(&["--memory", "1g"])?, Redis::start()?);
    let (value, mut names) = (noise(1 << 10)?, names(100_000));
    store.put_many(names.iter().map(|name| (&**name, &*value)), Level::MEMORY_ONLY)?;
    server
        .connect()?
        .mset::<_, _, ()>(&names.iter().map(|name| (name, &*value)).collect::<Vec<_>>())?;
    fastrand::Rng::with_seed(1).shuffle(&mut names);

    let each_client = |read_all: &(dyn Fn(&[String]) -> Result<()> + Sync)| -> Result<f64> {
        let took = seconds(|| {
            thread::scope(|scope| {
                let read = |client| {
                    names
                        .chunks(names.len() / CLIENTS)
                        .cycle()
                        .skip(client)
                        .take(8)
                        .try_for_each(read_all)
                };
                let clients: Vec<_> =
                    (0..CLIENTS).map(|client| scope.spawn(move || read(client))).collect();
                clients.into_iter().try_for_each(|client| client.join().expect("a client panicked"))
            })
        })?;
        Ok(took / (8 * names.len()) as f64)
    };
    let ours = |names: &[String]| {
        let store = Client::connect_to(store.socket())?;
        names.chunks(BATCH).try_for_each(|batch| {
            store
                .get_many(batch)?
                .into_iter()
                .try_for_each(|read| check(&read?.into_view()?, &value))
        })
    };
    let theirs = |names: &[String], as_one_command: bool| {
        let mut redis = server.connect()?;
        names.chunks(BATCH).try_for_each(|batch| {
            let read: Vec<Vec<u8>> = match as_one_command {
                true => redis.mget(batch)?,
                false => batch
                    .iter()
                    .fold(&mut redis::pipe(), |pipe, name| pipe.get(name))
                    .query(&mut redis)?,
            };
            read.iter().try_for_each(|read| check(read, &value))
        })
    };
    let [ours, pipelined, mget] = medians(5, || {
        Ok([
            each_client(&ours)?,
            each_client(&|names| theirs(names, false))?,
            each_client(&|names| theirs(names, true))?,
        ])
    })?;
    versus(
        "1 KiB gets, 100 a batch, 16 clients; each",
        ours,
        "Redis pipelined",
        pipelined,
        Some(2.0),
    );
    versus("", ours, "Redis MGET", mget, None);
    Ok(())
}
