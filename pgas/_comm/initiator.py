"""Starts one-sided operations whose arguments have been checked, and hands them their answers."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from .._async import notifier, passes, persona
from .._async.completions import Completions
from .._async.future import Completion
from . import wire
from .endpoint import Endpoint, Operation
from .engine import Engine
from .poller import Placement
from .rpc_client import RpcClient
from .transfers import Get, Put, Transfer
from .wire import Payload

_MOST_LOAD = 32 << 20
"""How much memory the unfinished operations to one peer may tie up before the next one waits."""

_unpack_answer = wire.ANSWER.unpack_from
_unpack_ids = wire.WORD.iter_unpack
_ANSWER_SIZE = wire.ANSWER.size


def start(engine: Engine, transfer: Transfer, cx: Completions, completion: Completion) -> Any:
    """The one way in for every put, get and atomic. Returns what the user's call returns."""
    if engine.observer is not None and engine.observer.checks:
        return engine.observer.transfer(cx, completion, transfer)
    _prepare(engine, transfer, cx, completion)
    if transfer.region.memory is not None and transfer.endpoint.is_clear():
        memory = transfer.region.memory
        if memory is not None:
            return _apply_now(engine, transfer, memory)
    transfer.plan(cx._buffered)
    _wait_for_room(transfer.endpoint)
    result = completion._begin()
    if transfer.owns_source:
        completion._source_done(True)
    engine.commit(transfer.submit)
    persona.this_thread().current._sent = True
    notifier.wait_for_source(cx, completion)
    return result


def _prepare(engine: Engine, transfer: Transfer, cx: Completions, completion: Completion) -> None:
    transfer.engine = engine
    transfer.endpoint = engine.endpoint(transfer.region.rank)
    transfer.completion = completion
    transfer.remote = ()
    if cx._remote:
        client: RpcClient = engine.rpc_client
        transfer.remote = tuple([client.prepare("as_rpc", fn, args) for fn, args in cx._remote])
        for call in transfer.remote:
            client.charge(transfer.endpoint, call)


def _apply_now(engine: Engine, transfer: Transfer, memory: Any) -> Any:
    completion = transfer.completion
    try:
        value = transfer.apply(memory)
    except (UnicodeDecodeError, OverflowError) as error:  # Strings and times may not cast.
        result = completion._begin()
        completion._failed(error)
        return result
    result = completion._begin()
    engine.direct += 1
    if transfer.remote:
        engine.commit(transfer.call_remote)
        persona.this_thread().current._sent = True
    completion._done(value, True)
    return result


def _wait_for_room(endpoint: Endpoint) -> None:
    if endpoint.load > _MOST_LOAD:
        passes.block(partial(_has_room, endpoint))


def _has_room(endpoint: Endpoint) -> bool:
    return endpoint.load <= _MOST_LOAD // 2


def start_copy(engine: Engine, get: Get, put: Put, cx: Completions, completion: Completion) -> Any:
    """Have `get` fill the array of which `put`'s source is a view, and then `put` store that.

    Both are issued now, so that fences and flushes at either rank count this copy.
    """
    if engine.observer is not None and engine.observer.checks:
        return engine.observer.transfer(cx, completion, get, put)
    relay = _Relay(put)
    _prepare(engine, put, cx, completion)
    _prepare(engine, get, notifier.checked("copy", None), relay)
    get.plan(False)
    get.load += get.nbytes
    put.plan_relayed()
    _wait_for_room(get.endpoint)
    _wait_for_room(put.endpoint)
    result = completion._begin()
    engine.commit(partial(relay.submit, get))
    persona.this_thread().current._sent = True
    notifier.wait_for_source(cx, completion)
    return result


def start_relayed(engine: Engine, put: Put, cx: Completions, completion: Completion) -> Any:
    """Issue a put whose source is yet to be filled. The caller will `resume` it."""
    _prepare(engine, put, cx, completion)
    put.plan_relayed()
    result = completion._begin()
    engine.commit(put.submit)
    persona.this_thread().current._sent = True
    return result


class _Relay(Completion):
    """The completion of a copy's get, which lets its put go on."""

    def __init__(self, put: Put) -> None:
        self._put = put

    def submit(self, get: Get) -> None:
        get.submit()
        self._put.submit()

    def _done(self, value: Any = None, in_call: bool = False) -> None:
        self._put.completion._source_done()
        self._put.resume(None)

    def _failed(self, error: BaseException) -> None:
        self._put.resume(error)


class Answers:
    """An operation that was refused is gone, though more answers to it may follow."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        engine.handle(wire.ACK, self._on_ack)
        engine.handle(wire.DATA, self._on_data, self._place_data)
        engine.handle(wire.REFUSED, self._on_refused)

    def _find(self, peer: int, id: int) -> Operation | None:
        return self._engine.endpoint(peer).pending.get(id)

    def _on_ack(self, peer: int, head: bytes) -> None:
        for (id,) in _unpack_ids(head[1:]):
            self._acknowledge(peer, id)

    def _acknowledge(self, peer: int, id: int) -> None:
        operation = self._find(peer, id)
        if operation is not None:
            operation.acknowledged()

    def _on_data(self, peer: int, head: bytes, body: Payload | None = None) -> None:
        _, id, position = _unpack_answer(head)
        operation = self._find(peer, id)
        if operation is None:
            return
        if body is None:
            operation.land(position, head, _ANSWER_SIZE)
        else:
            operation.land(position, body, 0)

    def _place_data(self, peer: int, head: bytes, nbytes: int) -> Placement:
        _, id, position = _unpack_answer(head)
        operation = self._find(peer, id)
        if operation is not None and (own := operation.place(position, nbytes)):
            return own, partial(self._acknowledge, peer, id)
        buffer = np.empty(nbytes, np.uint8).data
        return buffer, partial(self._on_data, peer, head, buffer)

    def _on_refused(self, peer: int, head: bytes) -> None:
        operation = self._find(peer, wire.ID.unpack_from(head)[1])
        if operation is not None:
            operation.fail(ValueError(head[wire.ID.size :].decode()))
