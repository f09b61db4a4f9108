"""The values in format-spec/golden, which makes this the oracle for those files.

Frozen: no value here may change, and no golden file may be written again. To pin something more,
add a value under a new name and run this file, which writes only the checkpoints that are missing.
"""

import struct
from decimal import Decimal
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa

GOLDEN = Path(__file__).resolve().parents[4] / "format-spec" / "golden" / "v1"


class Random:
    """SplitMix64. A library's generator may change from one release to the next."""

    def __init__(self, seed):
        self._state = seed

    def word(self):
        self._state = z = (self._state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    def below(self, limit):
        return self.word() % limit

    def skewed(self, bits):
        """Below 2^bits, and mostly far below."""
        return self.below(2 << self.below(bits))

    def pick(self, choices):
        return choices[self.below(len(choices))]

    def bytes(self, count):
        return bytes(self.below(256) for _ in range(count))

    def letters(self, count):
        return "".join(chr(ord("a") + self.below(26)) for _ in range(count))


def _from_bits(bits, type_):
    return pa.array(bits, f"uint{type_.bit_width}").view(type_)


def numbers():
    """A column to tempt each encoding of integers."""
    random, rows = Random(1), range(1500)
    few = [random.word() - 2**63 for _ in range(9)]
    stretches = [value for _ in range(99) for value in [random.below(2**40)] * random.below(99)]
    prices = [random.below(20_000) / 100 - 50 for _ in rows]
    prices[7:11] = [-0.0, float("inf"), 1 / 3, 5e-324]
    columns = {
        "constant": [-42 for _ in rows],
        "narrow": [random.below(64) - 1000 + i // 256 * 5000 for i in rows],
        "flat_then_noisy": [-1 if i < 1024 else random.word() - 2**63 for i in rows],
        "skewed": [random.skewed(8) // (1 + random.below(8)) for _ in rows],
        "sorted": list(accumulate(1000 + random.below(16) for _ in rows)),
        "wrapping": pa.array([(2**63 - 700 + i) % 2**64 for i in rows], pa.uint64()),
        "stretches": stretches[: len(rows)],
        "few": [random.pick(few) for _ in rows],
        "seconds": pa.array(
            [(1_700_000_000 + random.below(4096)) * 10**9 for _ in rows], pa.timestamp("ns")
        ),
        "prices": prices,
        "singles": pa.array([(random.below(4000) - 2000) / 10 for _ in rows], pa.float32()),
        "weights": _from_bits(
            [(126 - random.skewed(3)) << 23 | random.below(2**23) for _ in rows], pa.float32()
        ),
        "sparse": [None if random.below(20) else random.below(1000) for _ in rows],
        "rare": [random.below(50) == 0 for _ in rows],
    }
    return pa.table(columns)


def strings():
    """A column to tempt each encoding of strings."""
    random, rows = Random(2), range(2000)
    words = [random.letters(3 + random.below(7)) for _ in range(60)] + ["naïve", "雪", "🙂"]
    labels = ["", "north", "a label that is too long for a view to hold", "süd", None]
    columns = {
        "prose": [" ".join(random.pick(words) for _ in range(6 + random.below(9))) for _ in rows],
        "paths": [f"https://example.org/catalogue/{i // 7}/item?page={i % 7}" for i in rows],
        "letters": [random.letters(3 + random.below(2)) for _ in rows],
        "noise": [random.bytes(random.below(4)) for _ in rows],
        "labels": [random.pick(labels) for _ in rows],
        "viewed_labels": pa.array([random.pick(labels) for _ in rows], pa.string_view()),
    }
    return pa.table(columns)


def shared_views():
    """Overlapping windows on one buffer, beside a short string and a null.

    They come to 72 MB, because the writer copies out views that share much less.
    """
    letters = Random(3).letters(500).encode() * 124
    windows = pa.array([b"short", None, letters] + [b""] * 1197, pa.binary_view())
    # PyArrow 18 cannot make views from buffers, so these are changed in place.
    views = memoryview(windows.buffers()[1]).cast("B")
    (buffer,) = struct.unpack_from("<I", views, 16 * 2 + 8)
    for i in range(3, len(windows)):
        struct.pack_into("<I4sII", views, 16 * i, 60_000 + i % 7, letters[i : i + 4], buffer, i)
    return pa.table({"windows": windows})


def _scalars(random, rows):
    def column(make, type_):
        return pa.array([make() if random.below(5) else None for _ in range(rows)], type_)

    def between(low, high):
        return lambda: random.pick([low, high, low + random.below(high - low)])

    def decimal(digits, scale):
        def make():
            magnitude = "".join(str(random.below(10)) for _ in range(digits))
            return Decimal(f"{random.pick('+-')}{magnitude}e-{scale}")

        return make

    def interval():
        return random.below(25) - 12, random.below(61) - 30, random.word() - 2**63

    yield pa.nulls(rows)
    yield column(lambda: random.below(2) == 1, pa.bool_())
    for bits in (8, 16, 32, 64):
        yield column(between(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1), f"int{bits}")
        yield column(between(0, 2**bits - 1), f"uint{bits}")
    for type_, fraction_bits in ((pa.float16(), 10), (pa.float32(), 23), (pa.float64(), 52)):
        sign = 1 << type_.bit_width - 1
        infinity = sign - (1 << fraction_bits)
        # Both zeros and infinities, a subnormal, and signalling and quiet NaNs with payloads.
        odd = [0, sign, infinity, sign | infinity, 1, infinity + 1, 2 * sign - 1, None]
        yield _from_bits(odd + [random.below(2 * sign) for _ in range(rows - len(odd))], type_)
    yield column(decimal(9, 2), pa.decimal128(12, 2))
    yield column(decimal(38, 10), pa.decimal128(38, 10))
    yield column(decimal(9, 0), pa.decimal256(40, 0))
    yield column(decimal(76, 6), pa.decimal256(76, 6))
    yield column(between(-20_000, 20_000), pa.date32())
    yield column(lambda: random.below(20_000) * 86_400_000, pa.date64())
    yield column(between(0, 86_399), pa.time32("s"))
    yield column(between(0, 86_399_999_999), pa.time64("us"))
    yield column(between(-(2**40), 2**40), pa.timestamp("ms", "Europe/Paris"))
    yield column(between(-(2**40), 2**40), pa.duration("ns"))
    yield column(interval, pa.month_day_nano_interval())
    for type_ in (pa.utf8(), pa.large_utf8(), pa.string_view()):
        yield column(lambda: random.letters(random.below(20)) + random.pick(["", "é"]), type_)
    for type_ in (pa.binary(), pa.large_binary(), pa.binary_view()):
        yield column(lambda: random.bytes(random.below(20)), type_)
    yield column(lambda: random.bytes(5), pa.binary(5))
    yield column(lambda: random.bytes(16), pa.binary(16))
    yield pa.ExtensionArray.from_storage(pa.uuid(), column(lambda: random.bytes(16), pa.binary(16)))
    yield pa.array([None] * rows, pa.int32())
    yield pa.array([None] * rows, pa.utf8())


def _nested(random, rows):
    def column(make, type_):
        return pa.array([make() if random.below(5) else None for _ in range(rows)], type_)

    def items(count=None):
        count = random.below(4) if count is None else count
        return [random.pick([None, -3, 0, 500]) for _ in range(count)]

    def keys(values, type_, ordered=False):
        indices = column(lambda: random.below(len(values) - 1), type_)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=ordered)

    def colours():
        return keys(pa.array(["red", "green", "blue", "unused"]), pa.int8())

    for list_of in (pa.list_, pa.large_list, pa.list_view, pa.large_list_view):
        yield column(items, list_of(pa.int16()))
    yield column(lambda: items(3), pa.list_(pa.int16(), 3))
    yield column(lambda: [items(), None, items()], pa.list_(pa.list_(pa.int64())))
    yield column(
        lambda: [(random.letters(3), item) for item in items()], pa.map_(pa.utf8(), pa.int32())
    )
    yield column(
        lambda: {"name": random.letters(2), "items": items()},
        pa.struct([("name", pa.utf8()), ("items", pa.list_(pa.int32()))]),
    )

    ids = [random.pick([2, 5]) for _ in range(rows)]
    offsets = pa.array([ids[:i].count(id_) for i, id_ in enumerate(ids)], pa.int32())
    members = [column(lambda: random.below(99), pa.int32()), column(lambda: "text", pa.utf8())]
    naming = ["number", "text"], [2, 5]
    yield pa.UnionArray.from_sparse(pa.array(ids, pa.int8()), members, *naming)
    yield pa.UnionArray.from_dense(pa.array(ids, pa.int8()), offsets, members, *naming)
    yield pa.RunEndEncodedArray.from_arrays(pa.array([3, 4, rows], pa.int32()), ["a", None, "b"])

    yield colours()
    sizes = keys(pa.array([30, 10, 20, 40]), pa.uint16(), ordered=True)
    yield sizes
    yield pa.StructArray.from_arrays([colours(), sizes], ["colour", "size"])
    yield keys(pa.StructArray.from_arrays([colours()], ["colour"]), pa.int32())


def types():
    """Each row of the specification's tables of nodes and leaves, with nulls, and some metadata."""
    random, rows = Random(4), 37
    columns = [*_scalars(random, rows), *_nested(random, rows)]
    fields = [pa.field(f"c{i}", column.type) for i, column in enumerate(columns)]
    fields.append(pa.field("größe", pa.int32(), nullable=False, metadata={"unit": "cm"}))
    columns.append(pa.array(range(rows), pa.int32()))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields, {"made by": "generator.py"}))


def empty():
    return pa.table({"number": pa.array([], pa.int64()), "text": pa.array([], pa.utf8())})


def no_columns():
    return pa.table({"dropped": [1, 2, 3]}).select([])


def groups():
    """Chunks of several pages, with one dictionary that changes and one that does not."""
    rows = 140_000

    def batch(number, names):
        keys = (np.arange(rows) // 50_000).astype(np.int8)
        columns = {
            "row": np.arange(number * rows, (number + 1) * rows, dtype=np.int64),
            "kept": pa.DictionaryArray.from_arrays(keys, ["x", "y", "z"]),
            "replaced": pa.DictionaryArray.from_arrays(keys, names),
        }
        return pa.record_batch(columns)

    return pa.Table.from_batches([batch(0, ["a", "b", "c"]), batch(1, ["d", "c", "b", "a"])])


def parts():
    """Enough constant rows for a second part, which needs the dictionary again."""
    rows = 131_072
    wide = pa.array(np.full(rows, 7, np.int64))
    label = pa.DictionaryArray.from_arrays(np.ones(rows, np.int8), ["unused", "used"])
    batches = [
        pa.record_batch(
            {"batch": np.full(rows, i, np.int8), "label": label} | dict.fromkeys("abcdefgh", wide)
        )
        for i in range(66)
    ]
    return pa.Table.from_batches(batches)


def frames():
    """Two frames that LZ4 shrinks, and a short one that it cannot."""
    random = Random(5)
    return (random.bytes(251) * 2100)[: 2 * 262_144] + random.bytes(300)


def text():
    return "Grüße, 世界\n" * 20


# Each name has its value, and whether the compact setting wrote it.
CHECKPOINTS = {
    "numbers": (numbers, False),
    "numbers-compact": (numbers, True),
    "strings": (strings, False),
    "strings-compact": (strings, True),
    "shared-views": (shared_views, False),
    "types": (types, False),
    "empty": (empty, False),
    "no-columns": (no_columns, False),
    "groups": (groups, False),
    "parts": (parts, False),
    "frames": (frames, False),
    "text": (text, False),
}


def write_missing():
    import blockd

    GOLDEN.mkdir(parents=True, exist_ok=True)
    for name, (make, compact) in CHECKPOINTS.items():
        if (GOLDEN / name).exists():
            continue
        value = make()
        if isinstance(value, pa.Table):
            blockd.write_checkpoint(value, GOLDEN / name, compact=compact)
        else:
            with blockd.serve(memory="64MiB") as store:
                store.put(name, value)
                store.checkpoint(name, GOLDEN / name)


if __name__ == "__main__":
    write_missing()
