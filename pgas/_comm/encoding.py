"""The flat encoding of common values: a tag for the exact type, and then the value's fields."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgas_transports import raw

from .._memory import pointer
from .._memory.pointer import GlobalPtr, GlobalView
from .._raw import buffers
from .._raw.buffers import Reader, Writer
from . import registry, wire
from .wire import Malformed

_NONE, _FALSE, _TRUE, _INT, _LONG, _FLOAT, _COMPLEX, _STR, _BYTES = range(9)
_TUPLE, _LIST, _DICT, _SCALAR, _ARRAY, _LARGE_ARRAY, _POINTER, _VIEW, _NAMED = range(9, 18)
_LARGE_BYTES = 18
_ZERO = 32  # From here up, a tag is a small integer.

_INLINE = wire.INLINE
_DEEPEST = 16
_MOST_ITEMS = 1024  # Pickle is as quick with more, and stores only once what is repeated.
_MOST_MUTABLE = 64  # Each is compared with all before it.

_DTYPES = tuple([np.dtype(char) for char in "dlfi?bBhHILqQeFD"])
_BYTE = np.dtype(np.uint8)
_CODES = {dtype.type: code for code, dtype in enumerate(_DTYPES)}
_named_types = registry.TYPES
_token_of, _from_token = registry.token_of, registry.from_token
_load_pointer = pointer._load


class Encoder:
    """Writes one value. Made by `encoder`."""

    out: Writer
    large: list[Any] | None
    """The arrays and bytes that were left out, to be given to `decode` as buffers."""
    has_names: bool
    """Whether decoding has to look up memory or registered objects."""
    _mutable: list[Any] | None

    def encode(self, value: Any, depth: int) -> bool:
        """Returns false, with the output spoilt, if only pickle can do justice to `value`."""
        out, kind = self.out, type(value)
        if kind is int:
            if not buffers.fits(value):
                out.byte(_LONG)
                out.blob(value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
                return True
            number = value
            if 0 <= number < 256 - _ZERO:
                out.byte(_ZERO + number)
            else:
                out.byte(_INT)
                out.integer(number)
        elif kind is tuple:
            return self._encode_items(_TUPLE, value, depth)
        elif kind is float:
            out.byte(_FLOAT)
            out.real(value)
        elif value is None:
            out.byte(_NONE)
        elif kind is str:
            if out.size() + len(value) > _INLINE:
                return False
            out.byte(_STR)
            out.text(value)
        elif kind is bytes:
            if out.size() + len(value) > _INLINE:
                out.byte(_LARGE_BYTES)
                self._leave_out(np.frombuffer(value, _BYTE))
                return self._is_new(value)
            out.byte(_BYTES)
            out.blob(value)
        elif kind is bool:
            out.byte(_TRUE if value else _FALSE)
        elif kind is list:
            return (
                len(value) <= _MOST_ITEMS
                and self._is_new(value)
                and self._encode_items(_LIST, tuple(value), depth)
            )
        elif kind is dict:
            return self._is_new(value) and self._encode_dict(value, depth)
        elif kind is complex:
            out.byte(_COMPLEX)
            out.real(value.real)
            out.real(value.imag)
        elif raw.is_array(value):
            return self._is_new(value) and self._encode_array(value)
        elif kind is GlobalPtr:
            return self._encode_address(_POINTER, value)
        elif kind is GlobalView:
            view: GlobalView = value
            return (
                view._strides is not None
                and self._encode_address(_VIEW, view)
                and self.encode(view._shape, 0)
                and self.encode(view._strides, 0)
            )
        elif kind in _CODES:
            code = _CODES[kind]
            out.byte(_SCALAR)
            out.byte(code)
            out.scalar(value, _DTYPES[code])
        else:
            token = _token_of(value) if kind in _named_types else None
            if token is None:
                return False
            self.has_names = True
            out.byte(_NAMED)
            out.blob(token)
        return True

    def _is_new(self, value: Any) -> bool:
        """What can change must arrive as one object if it is met twice, as it is in a cycle."""
        if self._mutable is None:
            self._mutable = [value]
            return True
        for earlier in self._mutable:
            if earlier is value:
                return False
        self._mutable.append(value)
        return len(self._mutable) <= _MOST_MUTABLE

    def _begin(self, tag: int, count: int, depth: int) -> bool:
        self.out.byte(tag)
        self.out.integer(count)
        return depth < _DEEPEST and count <= _MOST_ITEMS and self.out.size() <= _INLINE

    def _encode_items(self, tag: int, items: tuple[Any, ...], depth: int) -> bool:
        if not self._begin(tag, len(items), depth):
            return False
        for item in items:  # noqa: SIM110
            if not self.encode(item, depth + 1):
                return False
        return True

    def _encode_dict(self, items: dict[Any, Any], depth: int) -> bool:
        if not self._begin(_DICT, len(items), depth):
            return False
        for key, item in items.items():
            if not (self.encode(key, depth + 1) and self.encode(item, depth + 1)):
                return False
        return True

    def _encode_dtype(self, dtype: Any) -> bool:
        for code in range(len(_DTYPES)):
            if _DTYPES[code] is dtype:
                self.out.byte(code)
                return True
        return False

    def _encode_array(self, array: Any) -> bool:
        if not raw.is_dense(array) and array.flags.fnc:
            return False  # Pickle keeps Fortran order.
        is_large = self.out.size() + raw.nbytes(array) > _INLINE
        self.out.byte(_LARGE_ARRAY if is_large else _ARRAY)
        if not (self._encode_dtype(raw.dtype_of(array)) and self.encode(raw.shape_of(array), 0)):
            return False
        if is_large:
            self._leave_out(array)
        else:
            self.out.items(array)
        return True

    def _leave_out(self, array: Any) -> None:
        if self.large is None:
            self.large = []
        self.large.append(array)

    def _encode_address(self, tag: int, place: pointer._Global) -> bool:
        self.has_names = True
        self.out.byte(tag)
        self.out.integer(place._region.rank)
        self.out.integer(place._offset)
        return (
            self._encode_dtype(place._dtype)
            and self.encode(place._region.job, 0)
            and self.encode(place._region.key, 0)
            and self.encode(place._allocation, 0)
        )


def encoder() -> Encoder:
    made: Encoder = Encoder.__new__(Encoder)
    made.out = buffers.writer()
    made.large = made._mutable = None
    made.has_names = False
    return made


def decode(source: Reader, large: list[Any], depth: int) -> Any:
    """The next value. The buffers of its large arrays are taken from the front of `large`."""
    tag = source.byte()
    if tag >= _ZERO:
        return tag - _ZERO
    if tag == _INT:
        return source.integer()
    if _TUPLE <= tag <= _DICT:
        return _decode_items(source, tag, large, _deeper(depth))
    if tag == _FLOAT:
        return source.real()
    if tag == _STR:
        return source.text()
    if tag <= _TRUE:
        return None if tag == _NONE else tag == _TRUE
    if tag == _BYTES:
        return source.blob()
    if tag == _SCALAR:
        return source.scalar(_DTYPES[source.byte()])
    if tag == _ARRAY or tag == _LARGE_ARRAY:  # noqa: SIM109
        dtype = _DTYPES[source.byte()]
        shape = decode(source, large, _deeper(depth))
        if tag == _ARRAY:
            return source.array(shape, dtype)
        return raw.view(large.pop(0), 0, shape, None, dtype)
    if tag == _NAMED:
        return _from_token(source.blob())
    if tag == _POINTER or tag == _VIEW:  # noqa: SIM109
        return _decode_address(source, tag, large, _deeper(depth))
    if tag == _LARGE_BYTES:
        return bytes(large.pop(0))
    if tag == _LONG:
        return int.from_bytes(source.blob(), "little", signed=True)
    if tag == _COMPLEX:
        real = source.real()
        return complex(real, source.real())
    raise Malformed(f"a value has the unknown tag {tag}")


def _deeper(depth: int) -> int:
    if depth > 4 * _DEEPEST:
        raise Malformed("a value is nested too deeply")
    return depth + 1


def _decode_items(source: Reader, tag: int, large: list[Any], depth: int) -> Any:
    count = source.count()
    if tag == _DICT:
        mapping = {}
        for _ in range(count):
            key = decode(source, large, depth)
            mapping[key] = decode(source, large, depth)
        return mapping
    items = [None] * count
    for index in range(count):
        items[index] = decode(source, large, depth)
    return items if tag == _LIST else tuple(items)


def _decode_address(source: Reader, tag: int, large: list[Any], depth: int) -> Any:
    rank = source.integer()
    offset = source.integer()
    dtype = _DTYPES[source.byte()]
    job = decode(source, large, depth)
    key = decode(source, large, depth)
    first = _load_pointer(job, rank, key, offset, dtype, decode(source, large, depth))
    if tag == _POINTER:
        return first
    shape = decode(source, large, depth)
    return pointer.make_view(first, offset, shape, decode(source, large, depth), None)
