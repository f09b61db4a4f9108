"""The sections "Manifest", "Bytes" and "Table"."""

import struct
from dataclasses import dataclass, field

import pyarrow as pa

from .container import BYTES, MANIFEST, TABLE, Container, require
from .leaves import NAMES, Decoder
from .nodes import node, outermost_dictionaries

KINDS = ["bytes", "table", "text", "array", "object"]
FRAME_BYTES = 262_144


@dataclass
class Reader:
    """`met` gathers the alternatives of the grammar that the files have taken."""

    met: set = field(default_factory=set)

    def checkpoint(self, directory):
        """A table, a str for the kind text, or else bytes."""
        manifest = Container((directory / "manifest").read_bytes())
        require(manifest.content == MANIFEST and not manifest.owner, "a manifest has no owner")
        index = manifest.index
        identity, kind = index.take(16), index.num()
        schema = index.optional(lambda: _schema(index))
        parts = index.many(lambda: (index.num(), index.num(), index.num()))
        manifest.finish()
        require(kind < len(KINDS), "the kind is known")
        is_table = KINDS[kind] == "table"
        require(is_table == (schema is not None), "only a table has a schema")

        pieces = []
        for number, (rows, plain_bytes, file_bytes) in enumerate(parts):
            data = (directory / f"part-{number:05}").read_bytes()
            require(len(data) == file_bytes, "a part has the size in the manifest")
            part = Container(data)
            require(part.owner == (identity, number), "a part belongs where it is")
            require(part.content == (TABLE if is_table else BYTES), "a part suits the kind")
            piece, found_bytes = self.table(part) if is_table else self.bytes(part)
            require(found_bytes == plain_bytes, "a part has the plain bytes in the manifest")
            require(rows == (len(piece) if is_table else 0), "a part has the rows in the manifest")
            require(not is_table or piece.schema.equals(schema, True), "a part has the schema")
            if number:
                self.met.add(("manifest", "later part"))
            pieces.append(piece)
        if is_table:
            batches = [batch for piece in pieces for batch in piece.to_batches()]
            return pa.Table.from_batches(batches, schema)
        return b"".join(pieces).decode() if KINDS[kind] == "text" else b"".join(pieces)

    def bytes(self, part):
        """The bytes, and how many they are."""
        plain_bytes, count = part.index.num(), part.index.num()
        starts = range(0, plain_bytes, FRAME_BYTES)
        require(count == len(starts), "the frames cover the plain bytes")
        frames = [self._frame(part, min(FRAME_BYTES, plain_bytes - start)) for start in starts]
        part.finish()
        return b"".join(frames), plain_bytes

    def _frame(self, part, size):
        method, data = part.index.num(), part.extent()
        require(method <= 1, "the method is known")
        self.met.add(("frame", "lz4" if method else "raw"))
        if method:
            require(len(data) < size, "an LZ4 block is shorter than what it decodes to")
            data = pa.decompress(data, size, "lz4_raw", asbytes=True)
        require(len(data) == size, "a frame has its size")
        return data

    def table(self, part):
        """The table, and the plain bytes of all its chunks."""
        index = part.index
        schema = _schema(index)
        dictionaries = [[] for _ in schema]
        batches, chunks = [], []

        def chunk(types, values=None):
            decoder = Decoder(part.extent())
            arrays = [node(decoder, type_, values) for type_ in types]
            self._finish_chunk(decoder, index.num(), index.num())
            chunks.append(decoder.plain_bytes)
            return arrays

        for group in range(index.num()):
            rows, columns = index.num(), []
            require(index.num() == len(schema), "a group has a column for each field")
            for i, type_ in enumerate(schema.types):
                wanted = [found.value_type for found in outermost_dictionaries(type_)]
                has_dictionaries = index.optional(lambda: True)
                if has_dictionaries:
                    dictionaries[i] = chunk(wanted)
                require(len(dictionaries[i]) == len(wanted), "a column has had its dictionaries")
                if wanted and group:
                    self.met.add(("dictionaries", "replaced" if has_dictionaries else "kept"))
                [column] = chunk([type_], iter(dictionaries[i]))
                require(len(column) == rows, "a column has the group's rows")
                column.validate(full=True)
                columns.append(column)
            # A struct has a length even if it has no fields.
            whole = pa.Array.from_buffers(pa.struct(schema), rows, [None], children=columns)
            batch = pa.RecordBatch.from_struct_array(whole)
            batches.append(batch.replace_schema_metadata(schema.metadata))
        part.finish()
        return pa.Table.from_batches(batches, schema), sum(chunks)

    def _finish_chunk(self, decoder, plain_bytes, encodings):
        decoder.finish()
        require(decoder.plain_bytes == plain_bytes, "plain bytes is the sum of the plain sizes")
        used = {NAMES.index(name) for _, name in decoder.met if name in NAMES}
        require(encodings == sum(1 << bit for bit in used), "encodings has a bit for each one used")
        self.met |= decoder.met


def _schema(index):
    message = index.blob()
    message += bytes(-len(message) % 8)
    return pa.ipc.read_schema(pa.py_buffer(struct.pack("<ii", -1, len(message)) + message))
