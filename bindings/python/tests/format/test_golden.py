import re
import shutil

import pyarrow as pa
import pytest

import blockd

from .container import Container, Malformed
from .generator import CHECKPOINTS, GOLDEN
from .leaves import NAMES, Decoder
from .nodes import node
from .reader import Reader

SPECIFICATION = (GOLDEN.parents[1] / "checkpoint.md").read_text(encoding="utf-8")
ALTERNATIVES = {
    "bytes": {"plain", "zstd", "huffman"},
    "page": {"constant", "packed", "planes", "delta", "runs", "dictionary", "scaled", "decimal"},
    "strings": {"plain", "dictionary"},
    "views": {"plain", "dictionary", "views"},
    "text": {"tokens"},
    "packed": {"0 bits", "64 bits"},
    "decimal": {"width 4", "width 8"},
    "wide": {"sign-extended", "2 words", "4 words"},
    "frame": {"raw", "lz4"},
    "dictionaries": {"kept", "replaced"},
    "manifest": {"later part"},
}


def bits(column):
    """Arrow's equality takes -0.0 for 0.0, and no NaN for itself."""
    if not pa.types.is_floating(column.type):
        return column
    return pa.chunked_array([chunk.view(f"uint{chunk.type.bit_width}") for chunk in column.chunks])


def assert_is_golden(got, name):
    make, _ = CHECKPOINTS[name]
    expected = make()
    assert type(got) is type(expected)
    if not isinstance(expected, pa.Table):
        assert got == expected
        return
    assert got.schema.equals(expected.schema, check_metadata=True)
    assert got.num_rows == expected.num_rows
    differing = [c for c in got.column_names if not bits(got[c]).equals(bits(expected[c]))]
    assert differing == []


def example(number):
    """The bytes of one of the specification's hex dumps."""
    dump = SPECIFICATION.partition("## Examples")[2].split("```")[1::2][number]
    return bytes.fromhex(re.sub(r"\|.*", "", dump))


def test_every_golden_checkpoint_has_an_oracle():
    assert {path.name for path in GOLDEN.iterdir()} == set(CHECKPOINTS)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_blockd_reads_the_golden_checkpoint(name, request):
    if name in ("frames", "text"):
        store = request.getfixturevalue("store")
        store.restore(GOLDEN / name, name)
        assert_is_golden(store.get(name), name)
    else:
        assert_is_golden(blockd.read_checkpoint(GOLDEN / name), name)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_second_reader_reads_the_golden_checkpoint(name):
    assert_is_golden(Reader().checkpoint(GOLDEN / name), name)


def test_golden_checkpoints_use_every_encoding_wherever_it_is_allowed():
    reader = Reader()
    for name in CHECKPOINTS:
        reader.checkpoint(GOLDEN / name)
    assert reader.met == {(rule, one) for rule, choices in ALTERNATIVES.items() for one in choices}
    assert {name for _, name in reader.met} >= set(NAMES)


def test_second_reader_knows_the_encodings_in_the_specification():
    listed = re.findall(r"\| `([0-9a-f]{2})` \| (\w+) ", SPECIFICATION)
    assert {int(number, 16): name for number, name in listed} == dict(enumerate(NAMES))


@pytest.mark.parametrize("name", ["text", "groups"])
@pytest.mark.parametrize("file", ["manifest", "part-00000"])
def test_second_reader_notices_any_flipped_byte(name, file, tmp_path):
    copy = shutil.copytree(GOLDEN / name, tmp_path / name)
    original = (copy / file).read_bytes()
    with open(copy / file, "r+b", buffering=0) as damaged:
        for i, byte in enumerate(original):
            damaged.seek(0)
            damaged.write(original[:i] + bytes([byte ^ 1]) + original[i + 1 :])
            with pytest.raises(Malformed, match=r"crc|magic"):
                Reader().checkpoint(copy)


def test_example_of_a_table_body_decodes_as_described():
    body = Decoder(example(0))
    assert node(body, pa.int32()).to_pylist() == [7, None, 9, 12]
    assert node(body, pa.utf8()).to_pylist() == ["ab", "c", "de", "f"]
    assert not body.rest()


def test_example_of_a_block_decodes_as_described():
    assert Reader().bytes(Container(example(1))) == (b"hello", 5)
