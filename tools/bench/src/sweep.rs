//! The calls that `python/sweeps/values.py` times, made from Rust.

use std::{array, hint::black_box, path::Path};

use blockd::{Client, Level};

use crate::{
    Result,
    harness::{MIB, medians, names, noise, seconds, seconds_each},
};

const PAGE_BYTES: usize = 4096;

/// Prints the seconds of a put, a get and a delete, as JSON.
pub fn calls(socket: &Path, level: Level, size: usize, count: usize) -> Result<()> {
    let (store, names, mut value) = (Client::connect_to(socket)?, names(count), noise(size)?);
    value.as_chunks_mut::<8>().0.iter_mut().for_each(|word| word[2..].fill(0));
    let touch = |bytes: &[u8]| bytes.iter().step_by(PAGE_BYTES).fold(0, |all, byte| all ^ byte);
    let round = || {
        Ok([
            seconds_each(&names, |name| Ok(store.put(name, &*value, level)?))?,
            seconds_each(&names, |name| {
                black_box(touch(&store.get(name)?));
                Ok(())
            })?,
            seconds(|| Ok(store.delete_many(&names).and_then(|_| store.stats())?))? / count as f64,
        ])
    };
    let times = if size <= 512 * MIB {
        medians(3, round)?
    } else {
        let (first, second) = (round()?, round()?);
        array::from_fn(|step| first[step].min(second[step]))
    };
    println!("{times:?}");
    Ok(())
}
