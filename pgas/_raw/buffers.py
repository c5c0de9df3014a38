"""Writing and reading bytes. Where there is a compiler, `buffers.pyx` stands in.

Integers take 7 bits a byte, with the sign lowest. Numbers are in the machine's byte order.
"""

from struct import Struct
from typing import Any

from pgas_transports import raw

_REAL = Struct("d")


class Writer:
    """A buffer that grows."""

    def __init__(self) -> None:
        self._data = bytearray()

    def size(self) -> int:
        return len(self._data)

    def take(self) -> bytes:
        """All that was written, which leaves it empty."""
        data = bytes(self._data)
        self._data.clear()
        return data

    def byte(self, value: int) -> None:
        self._data.append(value)

    def replace(self, position: int, value: int) -> None:
        """Change a byte that has been written."""
        self._data[position] = value

    def integer(self, value: int) -> None:
        """One that `fits`."""
        bits = value << 1 ^ value >> 63
        while bits > 127:
            self._data.append(bits & 127 | 128)
            bits >>= 7
        self._data.append(bits)

    def real(self, value: float) -> None:
        self._data += _REAL.pack(value)

    def extend(self, data: raw.Buffer) -> None:
        """The bytes of a contiguous buffer, with no length."""
        self._data += memoryview(data)

    def blob(self, data: bytes | memoryview) -> None:
        """A length, and that many bytes."""
        self.integer(len(data))
        self._data += data

    def text(self, value: str) -> None:
        self.blob(value.encode("utf-8", "surrogatepass"))

    def scalar(self, value: Any, dtype: Any) -> None:
        """A numpy number of exactly that type."""
        self.extend(value)

    def items(self, array: raw.Array) -> None:
        """In C order, with no length."""
        self._data += raw.joined(b"", array)


class Reader:
    """Reads `data[start:end]`. Whatever would go outside that raises `EOFError`."""

    def __init__(self, data: raw.Buffer, start: int, end: int) -> None:
        if not 0 <= start <= end <= len(data):
            raise EOFError("the data is cut short")
        self._data = data
        self.position = start
        self._end = end

    def skip(self, count: int) -> int:
        """Pass over `count` bytes. Returns where they begin."""
        start = self.position
        if not 0 <= count <= self._end - start:
            raise EOFError("the data is cut short")
        self.position = start + count
        return start

    def byte(self) -> int:
        value: int = self._data[self.skip(1)]
        return value

    def integer(self) -> int:
        bits = 0
        for shift in range(0, 64, 7):
            byte = self.byte()
            bits |= (byte & 127) << shift
            if byte < 128:
                return bits >> 1 ^ -(bits & 1)
        raise EOFError("an integer has no end")

    def count(self) -> int:
        """An integer that says how many things follow, each of a byte or more."""
        count = self.integer()
        if not 0 <= count <= self._end - self.position:
            raise EOFError("the data is cut short")
        return count

    def real(self) -> float:
        value: float = _REAL.unpack_from(self._data, self.skip(8))[0]
        return value

    def blob(self) -> bytes:
        start = self.skip(self.integer())
        return bytes(self._data[start : self.position])

    def text(self) -> str:
        return self.blob().decode("utf-8", "surrogatepass")

    def scalar(self, dtype: raw.DType) -> Any:
        return raw.scalar_from(self._data, self.skip(dtype.itemsize), dtype)

    def array(self, shape: raw.Shape, dtype: raw.DType) -> raw.Array:
        """A new array, of the items that follow."""
        array = raw.empty(shape, dtype)
        raw.fill(array, self._data, self.skip(array.nbytes))
        return array


class Pinned:
    """Writable memory whose address is found once."""

    def __init__(self, memory: Any) -> None:
        self._memory = memory

    def load_acquire(self, offset: int) -> int:
        return raw.load_acquire(self._memory, offset)

    def store_release(self, offset: int, value: int) -> None:
        raw.store_release(self._memory, offset, value)

    def read(self, offset: int, nbytes: int) -> bytes:
        """It orders nothing."""
        return raw.read_bytes(b"", self._memory, offset, nbytes)

    def write(self, offset: int, data: bytes) -> None:
        """It orders nothing."""
        raw.write_bytes(self._memory, offset, data, 0)


def writer() -> Writer:
    return Writer()


def reader(data: raw.Buffer, start: int, end: int) -> Reader:
    return Reader(data, start, end)


def fits(value: int) -> bool:
    """Whether it is within the range of an int64."""
    return -1 << 63 <= value < 1 << 63
