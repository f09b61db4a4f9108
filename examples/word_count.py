"""Counts the words in some text files: python word_count.py FILE..."""

import sys
from pathlib import Path

import pyarrow as pa

import blockd

files = [Path(name) for name in sys.argv[1:]]


def read_words(number: int) -> pa.Table:
    words = files[number].read_text().lower().split()
    return pa.table({"word": words, "n": [1] * len(words)})


store = blockd.connect()
counts = store.source(len(files), read_words).reduce_by_key("word", {"n": "sum"}, 4).cache()

# The first action reads the files. The second finds the counts in memory.
print(counts.count(), "distinct words")
for row in counts.collect().sort_by([("n", "descending"), ("word", "ascending")])[:5].to_pylist():
    print(row["n"], row["word"])
print(counts.lineage())
