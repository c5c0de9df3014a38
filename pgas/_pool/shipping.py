"""Keeps the ranks' `__main__` up to date with the caller's, sending only what has changed.

What is kept track of is a *unit*: a global, by name, or a definition, by number. Definitions are
the classes of `__main__` and its named functions. A unit is pickled with numbers in place of the
definitions in it, and with no values for the globals that its code names. So its digest changes
only when it does itself, and loading it overwrites nothing else.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections.abc import Callable, Container
from hashlib import sha1
from operator import is_
from types import CodeType, FunctionType, ModuleType, NoneType, SimpleNamespace
from typing import Any, NamedTuple

from .._launch import ship_main
from .._launch.ship_main import CachedFunction, Packer, Surroundings

Unit = str | int

_ATOMS = frozenset({NoneType, bool, int, float, complex, str, bytes, range, ModuleType})


class _Survey(NamedTuple):
    digest: bytes
    needs: frozenset[Unit]
    witness: tuple[object, ...] | None
    """While these are the very same objects, it need not be pickled again to see a change."""


class Shipment(NamedTuple):
    call: bytes
    update: bytes | None
    """For every rank, before the call."""
    generators: tuple[bool, bool]
    """Whether each of the two copies a random generator."""


class _UnitPacker(Packer):
    """Pickles the units in `whole`, and only refers to any other."""

    def __init__(self, file: Any, shipper: Shipper, whole: Container[Unit]) -> None:
        super().__init__(file, shipper.namespace)
        self._shipper = shipper
        self._whole = whole
        self.needs: set[Unit] = set()
        self.codes: set[CodeType] = set()

    def reducer_override(self, obj: Any) -> Any:
        if obj is ship_main.definition:
            return NotImplemented
        if self._is_definition(obj):
            number = self._shipper.number(obj)
            if number not in self._whole:
                self.needs.add(number)
                return ship_main.definition, (number,)
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented:
            return reduced
        if isinstance(obj, FunctionType) and obj.__globals__ is self.namespace:
            loaded, assigned, _ = ship_main.names_in(obj.__code__)
            self._shipper.assigned |= assigned
            self.needs |= loaded | assigned
            self.codes.add(obj.__code__)
            slots = reduced[2][1]
            slots["__globals__"] = {
                name: value for name, value in slots["__globals__"].items() if name in self._whole
            }
        elif isinstance(obj, type) and len(reduced) > 2:
            reduced[2][0].pop("__slotnames__", None)  # Pickling an instance adds it.
        return reduced

    def _is_definition(self, obj: Any) -> bool:
        if isinstance(obj, type):
            return obj.__module__ == "__main__" or "<locals>" in obj.__qualname__
        return (
            isinstance(obj, FunctionType | CachedFunction)
            and obj.__module__ == "__main__"
            and self.namespace.get(obj.__qualname__) is obj
        )


def _witness(value: Any) -> tuple[object, ...] | None:
    if type(value) in _ATOMS:
        return (value,)
    if type(value) is not FunctionType or value.__closure__ or value.__kwdefaults__ or vars(value):
        return None
    if value.__defaults__ and not _ATOMS.issuperset(map(type, value.__defaults__)):
        return None
    return value, value.__code__, value.__defaults__


class Shipper:
    """The caller's side. One thread at a time may use it."""

    def __init__(self) -> None:
        self.namespace = ship_main.main_globals()
        self.definitions: list[Any] = []
        self.assigned: set[str] = set()
        """The globals that shipped code assigns, and that the ranks can so do without."""
        self._numbers: dict[int, int] = {}
        self._surveys: dict[Unit, _Survey] = {}
        self._sent: dict[Unit, bytes] = {}
        self._introduced: set[CodeType] = set()
        """The unnamed code in calls whose source and submodules the ranks have."""
        self._path = list(sys.path)
        self.doubted: list[Unit] = []
        """Units that some rank failed to load. Any thread may add to it."""
        self.latest: list[Unit] = []
        """Those of the latest update."""

    def number(self, definition: Any) -> int:
        number = self._numbers.setdefault(id(definition), len(self.definitions))
        if number == len(self.definitions):
            self.definitions.append(definition)
        return number

    def pack(self, caller: str, fn: Callable[..., Any], *arguments: Any) -> Shipment:
        """`(fn, *arguments)`, and what it can reach that the ranks lack. They must be sent both."""
        while self.doubted:
            self._sent.pop(self.doubted.pop(), None)
        self.namespace = ship_main.namespace_of(fn)
        file = io.BytesIO()
        packer = _UnitPacker(file, self, ())
        try:
            packer.dump((fn, *arguments))
        except Exception as error:
            raise _refusal(caller, "the function or an argument", error) from None
        stale = self._stale(caller, packer.needs | packer.reached)
        if not stale and packer.codes <= self._introduced and self._path == sys.path:
            return Shipment(file.getvalue(), None, (packer.copies_generator, False))
        update, generator = self._update(stale, packer)
        return Shipment(file.getvalue(), update, (packer.copies_generator, generator))

    def _value(self, unit: Unit) -> Any:
        return self.namespace[unit] if isinstance(unit, str) else self.definitions[unit]

    def _stale(self, caller: str, wanted: set[Unit]) -> dict[Unit, bytes]:
        """The digest of each unit that `wanted` leads to, if it is not the one last sent."""
        stale = {}
        unseen = list(wanted)
        while unseen:
            unit = unseen.pop()
            if isinstance(unit, str) and (unit not in self.namespace or unit == "__builtins__"):
                continue
            try:
                survey = self._survey(unit)
            except Exception as error:
                if unit in self.assigned:
                    continue
                what = f"the global {unit!r}" if isinstance(unit, str) else repr(self._value(unit))
                raise _refusal(caller, what, error) from None
            if self._sent.get(unit) != survey.digest:
                stale[unit] = survey.digest
            unseen += survey.needs - wanted
            wanted |= survey.needs
        return stale

    def _survey(self, unit: Unit) -> _Survey:
        value = self._value(unit)
        witness, known = _witness(value), self._surveys.get(unit)
        if witness and known and known.witness and all(map(is_, witness, known.witness)):
            return known
        digest = sha1(usedforsecurity=False)
        whole = [unit] if isinstance(unit, int) else []
        packer = _UnitPacker(SimpleNamespace(write=digest.update), self, whole)
        packer.dump(value)
        survey = _Survey(digest.digest(), frozenset(packer.needs | packer.reached), witness)
        self._surveys[unit] = survey
        return survey

    def _update(self, stale: dict[Unit, bytes], call: _UnitPacker) -> tuple[bytes, bool]:
        for unit in list(stale):
            # A function that has changed is a new object on the ranks, which its name must follow.
            name = "" if isinstance(unit, str) else self.definitions[unit].__qualname__
            if name in self._surveys and self.namespace.get(name) is self._value(unit):
                stale[name] = self._surveys[name].digest
        file = io.BytesIO()
        packer = _UnitPacker(file, self, stale)
        packer.dump({unit: self._value(unit) for unit in stale})
        packer.reached |= call.reached
        packer.words |= call.words
        packer.files |= call.files
        self._path = list(sys.path)
        update = pickle.dumps((list(map(str, sys.path)), packer.surroundings(), file.getvalue()))
        self._introduced |= call.codes
        self._sent |= stale
        self.latest = list(stale)
        return update, packer.copies_generator


def _refusal(caller: str, what: str, error: Exception) -> TypeError:
    return TypeError(f"{caller} cannot copy {what} to the ranks ({error}); create it there instead")


class Receiver:
    """A rank's side."""

    def __init__(self) -> None:
        self._definitions: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._kept: list[Any] = []

    def update(self, update: bytes) -> None:
        around: Surroundings
        path, around, units = pickle.loads(update)
        sys.path += [folder for folder in path if folder not in sys.path]
        around.install()
        for unit, value in self.load(units).items():
            if isinstance(unit, str):
                ship_main.main_globals()[unit] = value
            else:
                self._kept.append(value)  # Keeps its `id` taken.
                self._definitions[unit] = value
                self._numbers[id(value)] = unit

    def load(self, pickled: bytes) -> Any:
        return ship_main.load(pickled, self._definitions.__getitem__)

    def dump(self, value: object) -> list[Any]:
        """A pickle, and then the large buffers that it leaves out."""
        buffers: list[Any] = []
        pickled = ship_main.dump_reply(value, self._numbers, buffers.append)
        return [pickled, *[buffer.raw() for buffer in buffers]]

    def dump_error(self, error: BaseException) -> bytes:
        return ship_main.dump_reply(error, self._numbers)
