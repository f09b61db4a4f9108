"""A function sees its variables as they were when its transformation was declared."""

import functools
import threading
from collections import Counter
from dataclasses import dataclass

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

from blockd._capture import capture

FACTOR = 1
SETTINGS = {"offset": 0}
WORDS = pd.DataFrame({"n": [1, 2], "word": ["one", "two"]})
QUERY = "select max(word) from WORDS"


def scaled(n):
    return n * FACTOR + SETTINGS["offset"]


@dataclass
class Model:
    weights: np.ndarray

    def total(self):
        return self.weights.sum()


def test_later_steps_of_a_loop_do_not_reach_earlier_ones(store):
    centres, steps = np.zeros(2), []
    dataset = store.source(1, lambda _: np.zeros(2))
    for step in range(3):
        dataset = dataset.map_partitions(lambda points: points + centres + step)  # noqa: B023
        steps.append(dataset)
        centres += 10
    assert [step.collect()[0] for step in steps] == [0, 11, 33]


def test_globals_are_taken_through_helpers_and_decorators(monkeypatch):
    @functools.singledispatch
    def dispatched(n):
        return n

    @functools.wraps(scaled)
    def wrapped(n):
        return [scaled(dispatched(each)) for each in n]

    captured = capture(functools.partial(lambda n: wrapped([n]), 5))
    monkeypatch.setitem(globals(), "FACTOR", 100)
    monkeypatch.setitem(SETTINGS, "offset", 7)
    assert (captured(), wrapped([5])) == ([5], [507])


def test_objects_frames_defaults_and_methods_are_copied():
    model, frame, polars = Model(np.ones(2)), pd.DataFrame({"a": [1]}), pl.DataFrame({"a": [1]})
    mixed, extra = {"lock": threading.Lock(), "values": [1]}, [1]

    def read(extra=extra):
        return model.total(), frame.a.sum(), polars["a"].sum(), sum(mixed["values"]), sum(extra)

    function, method = capture(read), capture(model.total)
    model.weights[0], frame.loc[0, "a"], polars[0, "a"], mixed["values"][0], extra[0] = [9] * 5
    assert (function(), method()) == ((2, 1, 1, 1, 1), 2)


def test_what_the_function_writes_to_or_cannot_copy_is_shared():
    calls, counts, total, done = [], Counter(), 0, threading.Event()

    def record(n):
        nonlocal total
        calls.append(n)
        counts[n] += 1
        total += n
        done.set()

    capture(record)(4)
    assert (calls, counts, total, done.is_set()) == ([4], {4: 1}, 4, True)


def test_recursion_and_cycles_are_kept():
    cycle = []
    cycle.append(cycle)

    def depth(n):
        return 1 + depth(n - 1) if n else int(cycle[0] is cycle)

    assert capture(depth)(3) == 4


def test_large_array_is_copied_once_until_it_changes():
    data = np.zeros(1 << 18)
    first, second = capture(lambda: data), capture(lambda: data)
    data[-1] = 1
    third = capture(lambda: data)
    assert first() is second()
    assert (first()[-1], third()[-1]) == (0, 1)


def test_variable_with_no_value_yet_is_named():
    with pytest.raises(NameError, match="'later', which has no value yet"):
        capture(lambda: later)
    later = 1


def test_globals_that_only_a_query_names_are_taken(monkeypatch):
    by_pandas = capture(lambda frame: frame.query("n > @FACTOR").word.tolist())
    by_duckdb = capture(lambda: duckdb.connect().sql(QUERY).fetchall())
    monkeypatch.setitem(globals(), "FACTOR", 100)
    assert by_pandas(WORDS) == ["two"]
    monkeypatch.delitem(globals(), "WORDS")
    assert by_duckdb() == [("two",)]


def test_callable_object_is_taken_like_a_function(monkeypatch):
    class Scale:
        def __call__(self, n):
            return scaled(n)

    captured = capture(Scale())
    monkeypatch.setitem(globals(), "FACTOR", 100)
    assert captured(5) == 5
