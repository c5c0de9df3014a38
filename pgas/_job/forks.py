"""Keeps a child that was forked inside `trio.run` from harming its parent's event loop."""

from __future__ import annotations

import os
import select
import socket

import trio
from trio._core._run import GLOBAL_RUN_CONTEXT

inside_trio = False
"""Whether this process began as a copy of a thread that was running trio."""


def _part_from_parent() -> None:
    """Give trio descriptors of its own, under the same numbers.

    A child that ends by an exception unwinds through trio's loop. With the parent's epoll and
    wake-up socket it would take events that come only once, and the parent would wait for ever.
    trio has no public way to either.
    """
    global inside_trio
    inside_trio = trio.lowlevel.in_trio_run()
    if not inside_trio:
        return
    runner = GLOBAL_RUN_CONTEXT.runner
    wakeup = runner.entry_queue.wakeup
    for old, new in zip((wakeup.wakeup_sock, wakeup.write_sock), socket.socketpair(), strict=True):
        with new:
            new.setblocking(False)
            os.dup2(new.fileno(), old.fileno(), inheritable=False)
    with select.epoll() as epoll:
        epoll.register(wakeup.wakeup_sock, select.EPOLLIN | select.EPOLLONESHOT)
        os.dup2(epoll.fileno(), runner.io_manager._epoll.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_part_from_parent)
