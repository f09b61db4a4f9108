//! PageRank that goes on from its last checkpoint if it is killed: `cargo run --example pagerank`

use std::{collections::HashMap, sync::Arc};

use arrow_array::{
    Float64Array, Int64Array, RecordBatch,
    cast::AsArray,
    types::{Float64Type, Int64Type},
};
use blockd::{Aggregate, BoxError, CheckpointOptions, Client, Dataset, ErrorKind, Table};

const PAGES: i64 = 50_000;
const LINKS_PER_PAGE: i64 = 4;
const PARTITIONS: usize = 4;
const STEPS: u32 = 30;
const CHECKPOINT_EVERY: u32 = 5;

fn ranks_of(rows: impl Iterator<Item = (i64, f64)>) -> Result<RecordBatch, BoxError> {
    let (pages, ranks): (Vec<_>, Vec<_>) = rows.unzip();
    let (pages, ranks) = (Int64Array::from(pages), Float64Array::from(ranks));
    Ok(RecordBatch::try_from_iter([
        ("page", Arc::new(pages) as _),
        ("rank", Arc::new(ranks) as _),
    ])?)
}

fn rows_of(ranks: &Table) -> Result<HashMap<i64, f64>, BoxError> {
    let mut rows = HashMap::new();
    for batch in ranks.collect()? {
        let pages = batch["page"].as_primitive::<Int64Type>().values().iter().copied();
        rows.extend(
            pages.zip(batch["rank"].as_primitive::<Float64Type>().values().iter().copied()),
        );
    }
    Ok(rows)
}

fn read_links(number: usize) -> Result<RecordBatch, BoxError> {
    let pages = (number as i64..PAGES).step_by(PARTITIONS);
    let links =
        pages.flat_map(|page| (1..=LINKS_PER_PAGE).map(move |n| (page, (page / n + n) % PAGES)));
    let (pages, targets): (Vec<_>, Vec<_>) = links.unzip();
    let (pages, targets) = (Int64Array::from(pages), Int64Array::from(targets));
    Ok(RecordBatch::try_from_iter([
        ("page", Arc::new(pages) as _),
        ("target", Arc::new(targets) as _),
    ])?)
}

/// Both are partitioned by page, so each partition of the links finds its pages' ranks.
fn share_out(links: Table, ranks: Table) -> Result<RecordBatch, BoxError> {
    let (ranks, mut shares) = (rows_of(&ranks)?, Vec::new());
    for batch in links.collect()? {
        let [pages, targets] =
            ["page", "target"].map(|name| batch[name].as_primitive::<Int64Type>());
        // A page that nothing links to has only the base rank.
        let share = |page| ranks.get(page).unwrap_or(&0.15) / LINKS_PER_PAGE as f64;
        shares.extend(targets.values().iter().copied().zip(pages.values().iter().map(share)));
    }
    ranks_of(shares.into_iter())
}

fn step(links: &Dataset, ranks: &Dataset) -> Result<Dataset, BoxError> {
    let shares = links.zip_partitions(ranks, share_out)?;
    let received = shares.reduce_by_key(&["page"], &[Aggregate::Sum.of("rank")], PARTITIONS)?;
    Ok(received.map_partitions(|sums| {
        ranks_of(rows_of(&sums)?.into_iter().map(|(page, sum)| (page, 0.15 + 0.85 * sum)))
    }))
}

fn main() -> Result<(), BoxError> {
    let store = Client::connect()?;
    let links = store.source(PARTITIONS, read_links)?.shuffle(&["page"], PARTITIONS)?.cache()?;
    let (mut ranks, done) = match store.dataset("ranks") {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let equal = store.from_table(ranks_of((0..PAGES).map(|page| (page, 1.0)))?, 1)?;
            (equal.shuffle(&["page"], PARTITIONS)?, 0)
        }
        found => {
            let ranks = found?;
            let done = ranks.meta().unwrap_or_default().parse()?;
            println!("resuming after step {done}");
            (ranks, done)
        }
    };
    for number in done + 1..=STEPS {
        ranks = step(&links, &ranks)?;
        if number % CHECKPOINT_EVERY == 0 {
            let (name, meta) = (Some("ranks".into()), Some(number.to_string()));
            ranks.checkpoint(CheckpointOptions { name, meta, ..Default::default() })?;
            println!("step {number} is safe");
        }
    }
    let ranks = rows_of(&ranks.collect()?)?;
    let (page, rank) = ranks.iter().max_by(|a, b| a.1.total_cmp(b.1)).ok_or("there is no page")?;
    println!("page {page} leads with {rank:.6}");
    store.delete("ranks")?;
    Ok(())
}
