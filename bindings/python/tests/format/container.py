"""The sections "Notation" and "Container"."""

import struct
import zlib

MAGIC = b"BLKD"
VERSION = 1
TRAILER_BYTES = 18
BYTES, TABLE, MANIFEST = range(3)


class Malformed(Exception):
    """The bytes break a rule of the specification."""


def require(holds, rule):
    if not holds:
        raise Malformed(rule)


class Cursor:
    def __init__(self, data):
        self._data = data
        self._position = 0

    def rest(self):
        return memoryview(self._data)[self._position :]

    def finish(self):
        require(not self.rest(), "no bytes are left over")

    def take(self, count):
        require(count <= len(self.rest()), "the bytes do not end early")
        self._position += count
        return self._data[self._position - count : self._position]

    def u8(self):
        return self.take(1)[0]

    def u32(self):
        return int.from_bytes(self.take(4), "little")

    def num(self):
        value = 0
        for shift in range(0, 70, 7):
            byte = self.u8()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                require(value < 2**64, "a num is below 2^64")
                return value
        raise Malformed("a num has at most 10 bytes")

    def int(self):
        z = self.num()
        return -(z + 1) // 2 if z % 2 else z // 2

    def blob(self):
        return self.take(self.num())

    def many(self, read):
        return [read() for _ in range(self.num())]

    def optional(self, read):
        tag = self.u8()
        require(tag <= 1, "an option starts with 00 or 01")
        return read() if tag else None


class Container:
    """A file whose trailer and index have been checked. `index` is past the owner."""

    def __init__(self, data):
        require(len(data) >= TRAILER_BYTES, "a container has a trailer")
        trailer = data[-TRAILER_BYTES:]
        length, index_crc, self.content, version, crc, magic = struct.unpack("<IIBBI4s", trailer)
        require(magic == MAGIC, "a container ends with the magic")
        require(zlib.crc32(trailer[:10]) == crc, "the trailer matches its crc")
        require(version == VERSION, "the version is 1")
        start = len(data) - TRAILER_BYTES - length
        require(start >= 0, "the index is within the file")
        index = data[start:-TRAILER_BYTES]
        require(zlib.crc32(index) == index_crc, "the index matches its crc")
        self._body = Cursor(data[:start])
        self.index = Cursor(index)
        self.owner = self.index.optional(lambda: (self.index.take(16), self.index.num()))

    def extent(self):
        data = self._body.take(self.index.num())
        require(zlib.crc32(data) == self.index.u32(), "an extent matches its crc")
        return data

    def finish(self):
        self.index.finish()
        self._body.finish()
