"""The subsections "Bytes", "Integers" and "Strings" of "Leaves", a method for each production.

Integers are arrays of uint64, whose arithmetic wraps. Strings are lists of bytes.
"""

import struct
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from .container import Cursor, require

NAMES = [
    "plain", "zstd", "constant", "packed", "planes", "delta", "runs", "dictionary", "scaled",
    "decimal", "tokens", "views", "huffman",
]  # fmt: skip
PAGE_VALUES = 131_072
BLOCK_VALUES = 256
MAX_DEPTH = 8
MAX_CODE_BITS = 11
STREAMS = 8


class Decoder(Cursor):
    """Reads one chunk. `met` gathers (production, encoding), and the forms within an encoding."""

    def __init__(self, data):
        super().__init__(data)
        self.met = set()
        self.plain_bytes = 0

    def _encoding(self, production, *allowed):
        number = self.u8()
        require(number < len(NAMES) and NAMES[number] in allowed, f"{production} allows the id")
        self.met.add((production, NAMES[number]))
        return NAMES[number]

    def _wrapped(self):
        return np.uint64(self.int() % 2**64)

    def bytes(self, n):
        match self._encoding("bytes", "plain", "zstd", "huffman"):
            case "plain":
                return self.take(n)
            case "zstd":
                frame = self.take(_zstd_frame_length(self.rest()))
                return pa.decompress(frame, n, "zstd", asbytes=True)
            case "huffman":
                codes = _huffman_codes(self.blob())
                output = bytearray(n)
                for i in range(STREAMS):
                    count = len(range(i, n, STREAMS))
                    output[i::STREAMS] = _huffman_stream(codes, self.blob(), count)
                return bytes(output)

    def ints(self, n):
        values = np.empty(n, np.uint64)
        for start in range(0, n, PAGE_VALUES):
            values[start : start + PAGE_VALUES] = self.page(min(PAGE_VALUES, n - start), 1)
        return values

    def page(self, n, depth):
        require(depth <= MAX_DEPTH, "no page is deeper than 8")

        def inner(count):
            return self.page(count, depth + 1)

        match self._encoding("page", *NAMES[2:10]):
            case "constant":
                return np.full(n, self._wrapped())
            case "packed":
                return self._packed(n)
            case "planes":
                values, k = np.full(n, self._wrapped()), self.u8()
                require(1 <= k <= 8, "there are 1 to 8 planes")
                for j in range(k):
                    values += np.frombuffer(self.bytes(n), np.uint8) * np.full(n, 256**j, np.uint64)
                return values
            case "delta":
                require(n >= 1, "delta has a first value")
                return np.cumsum(np.concatenate([[self._wrapped()], inner(n - 1)]))
            case "runs":
                r = self.num()
                require(r <= n, "there are no more runs than values")
                values, lengths = inner(r), inner(r)
                require(sum(lengths.tolist()) == n, "the runs add up")
                return np.repeat(values, lengths.astype(np.int64))
            case "dictionary":
                d = self.num()
                require(d <= n, "there are no more entries than values")
                entries, codes = inner(d), inner(n)
                require((codes < d).all(), "each code has an entry")
                return entries[codes]
            case "scaled":
                return self._wrapped() + self._wrapped() * inner(n)
            case "decimal":
                width, e = self.u8(), self.u8()
                require(width in (4, 8) and e <= 18, "decimal's width and exponent are in range")
                self.met.add(("decimal", f"width {width}"))
                quotients = inner(n).view(np.int64).astype(np.float64) / float(10**e)
                return quotients.astype(f"f{width}").view(f"u{width}").astype(np.uint64) + inner(n)

    def _packed(self, n):
        values, base = [], 0
        for start in range(0, n, BLOCK_VALUES):
            m = min(BLOCK_VALUES, n - start)
            base += self.int()
            bits = self.u8()
            require(bits <= 56 or bits == 64, "a field has 0 to 56 bits, or 64")
            if bits in (0, 64):
                self.met.add(("packed", f"{bits} bits"))
            fields = int.from_bytes(self.take((m * bits + 7) // 8), "little")
            values += [(base + (fields >> j * bits) % 2**bits) % 2**64 for j in range(m)]
        return np.array(values, np.uint64)

    def wide(self, n, width):
        """A row of 64-bit words for each value."""
        words = self.u8()
        require(words in (1, width // 8), "a wide value has one word or all of them")
        self.met.add(("wide", "sign-extended" if words == 1 else f"{words} words"))
        columns = [self.ints(n) for _ in range(words)]
        signs = (columns[0].view(np.int64) >> 63).view(np.uint64)
        return np.column_stack(columns + [signs] * (width // 8 - words))

    def strings(self, n):
        if self._encoding("strings", "plain", "dictionary") == "plain":
            return self.list(n)
        size = self.num()
        entries, values = self._dictionary(n)
        require(_size(values) == size, "the strings add up to their size")
        require(_size(entries) <= size and len(entries) <= size + 1, "the entries are bounded")
        return values

    def views(self, n):
        """The strings, and the sizes that count towards the plain size."""
        match self._encoding("views", "plain", "dictionary", "views"):
            case "plain":
                values = self.list(n)
                return values, _size(values)
            case "dictionary":
                entries, values = self._dictionary(n)
                return values, _size(entries)
            case "views":
                views = self.wide(n, 16)
                buffers = self.many(lambda: self.bytes(self.num()))
                return [_viewed(view.tobytes(), buffers) for view in views], _size(buffers)

    def _dictionary(self, n):
        d = self.num()
        require(d <= n, "there are no more entries than strings")
        entries = self.list(d)
        return entries, _look_up(entries, self.ints(n))

    def list(self, n, may_have_tokens=True):
        size = self.num()
        has_tokens = may_have_tokens and self.rest()[:1] == bytes([NAMES.index("tokens")])
        text = self._tokens(size) if has_tokens else self.bytes(size)
        ends = [0, *accumulate(self.ints(n).tolist())]
        require(ends[-1] == size, "the lengths add up")
        return [text[start:end] for start, end in pairwise(ends)]

    def _tokens(self, size):
        self._encoding("text", "tokens")
        entries = self.list(self.num(), may_have_tokens=False)
        codes = self.ints(self.num())
        require(max(len(entries), len(codes), _size(entries)) <= size, "the tokens are bounded")
        text = b"".join(_look_up(entries, codes))
        require(len(text) == size, "the tokens add up")
        return text


def _size(strings):
    return sum(map(len, strings))


def _look_up(entries, codes):
    require((codes < len(entries)).all(), "each code has an entry")
    return [entries[code] for code in codes.tolist()]


def _viewed(view, buffers):
    length, prefix, buffer, offset = struct.unpack("<I4sII", view)
    if length <= 12:
        return view[4 : 4 + length]
    require(buffer < len(buffers), "a view has a buffer")
    value = buffers[buffer][offset : offset + length]
    require(len(value) == length and value[:4] == prefix, "a view matches its buffer")
    return value


def _zstd_frame_length(data):
    """Walks the headers of RFC 8878, section 3.1.1."""
    frame = Cursor(data)
    require(frame.u32() == 0xFD2FB528, "a zstd frame starts with its magic")
    descriptor = frame.u8()
    require(descriptor & 3 == 0, "a zstd frame has no dictionary")
    single_segment = descriptor >> 5 & 1
    frame.take(1 - single_segment + (single_segment, 2, 4, 8)[descriptor >> 6])
    is_last = False
    while not is_last:
        header = int.from_bytes(frame.take(3), "little")
        is_last, is_one_repeated_byte = header & 1, header >> 1 & 3 == 1
        frame.take(1 if is_one_repeated_byte else header >> 3)
    frame.take(4 if descriptor & 4 else 0)
    return len(data) - len(frame.rest())


def _huffman_codes(pairs):
    """Maps each code, as a string of 0 and 1, to its symbol."""
    require(len(pairs) <= 128, "there are at most 256 symbols")
    lengths = [length for pair in pairs for length in (pair & 15, pair >> 4)]
    coded = sorted((length, symbol) for symbol, length in enumerate(lengths) if length)
    require(sum(2.0**-length for length, _ in coded) == 1, "the code is complete")
    require(max(lengths) <= MAX_CODE_BITS, "no code is over 11 bits")
    codes, code, before = {}, 0, 0
    for length, symbol in coded:
        code <<= length - before
        codes[f"{code:0{length}b}"] = symbol
        code, before = code + 1, length
    return codes


def _huffman_stream(codes, stream, count):
    symbols, code, used_bits = bytearray(), "", 0
    for bit in "".join(f"{byte:08b}" for byte in stream):
        if len(symbols) == count:
            break
        code += bit
        used_bits += 1
        if code in codes:
            symbols.append(codes[code])
            code = ""
    require(len(symbols) == count, "a stream has all of its codes")
    require(len(stream) == (used_bits + 7) // 8, "a stream has just the bytes that it needs")
    return symbols
