"""Notices collectives from concurrent tasks, which trio runs in another order on each rank."""

from __future__ import annotations

import trio
from trio.lowlevel import Task

from .signatures import Site, warn, where


class TaskWatch:
    """Of one team. It warns once."""

    def __init__(self, team: str) -> None:
        self._team = team
        self._latest: Task | None = None
        self._warned = False
        self._starters: dict[Task, Site] = {}
        """The tasks that have started a collective, and where."""
        self._rivals: dict[Task, Site] = {}
        """Those that were alive beside one that did, which may have ended before they first run."""

    def note(self, site: Site) -> None:
        """The caller is about to start a collective."""
        task = trio.lowlevel.current_task() if trio.lowlevel.in_trio_task() else None
        if self._warned or task is None or task is self._latest:
            return
        self._latest = task
        kin, others = _sort_living(task)
        earlier = [at for other, at in self._starters.items() if other in others]
        if task in self._rivals:
            earlier.append(self._rivals[task])
        self._starters = {t: at for t, at in self._starters.items() if t in kin} | {task: site}
        self._rivals = {t: at for t, at in self._rivals.items() if t in kin}
        self._rivals |= dict.fromkeys(others, site)
        if earlier:
            self._warned = True
            warn(
                f"two concurrent tasks start collectives on {self._team}, at {where(earlier[0])} "
                f"and {where(site)}; trio runs tasks in another order on each rank, so their data "
                "may be swapped. Give each task a team of its own, from `await team.dup()`",
                site,
            )


def _sort_living(task: Task) -> tuple[set[Task], set[Task]]:
    """`task` with its ancestors and descendants; and all other tasks."""
    kin, top = _with_descendants(task), task
    while top.parent_nursery is not None:
        top = top.parent_nursery.parent_task
        kin.add(top)
    return kin, _with_descendants(top) - kin


def _with_descendants(task: Task) -> set[Task]:
    tasks = [task]
    for parent in tasks:
        tasks += [child for nursery in parent.child_nurseries for child in nursery.child_tasks]
    return set(tasks)
