//! Counts the words in some text files: `cargo run --example word_count -- FILE...`

use std::{env, fs, sync::Arc};

use arrow_array::{Int64Array, RecordBatch, StringArray, cast::AsArray, types::Int64Type};
use blockd::{Aggregate, BoxError, Client};

fn main() -> Result<(), BoxError> {
    let files: Vec<_> = env::args_os().skip(1).collect();
    let words = Client::connect()?.source(files.len(), move |number| {
        let text = fs::read_to_string(&files[number])?.to_lowercase();
        let words = StringArray::from_iter_values(text.split_whitespace().collect::<Vec<_>>());
        let ones = Int64Array::from_value(1, words.iter().len());
        Ok(RecordBatch::try_from_iter([
            ("word", Arc::new(words) as _),
            ("n", Arc::new(ones) as _),
        ])?)
    })?;
    let counts = words.reduce_by_key(&["word"], &[Aggregate::Sum.of("n")], 4)?.cache()?;

    // The first action reads the files. The second finds the counts in memory.
    println!("{} distinct words", counts.count()?);
    let batches = counts.collect()?.collect()?;
    let mut all = Vec::new();
    for batch in &batches {
        let (words, counts) =
            (batch["word"].as_string::<i32>(), batch["n"].as_primitive::<Int64Type>());
        all.extend(counts.values().iter().zip(words.iter().flatten()));
    }
    all.sort_by_key(|&(count, word)| (-count, word));
    all.iter().take(5).for_each(|(count, word)| println!("{count} {word}"));
    println!("{}", counts.lineage()?);
    Ok(())
}
