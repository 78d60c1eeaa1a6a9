"""Work out which program each process of a command belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence

from wheelguard.execution.command.endings import name_of, passed_on
from wheelguard.execution.command.journals import Journal
from wheelguard.execution.command.session import Session
from wheelguard.execution.records import Role

#: ``multiprocessing`` puts this on the command line of a worker that it spawns.
_SPAWNED_WORKER_OPTION = "--multiprocessing-fork"
#: Pools with a launcher of their own still build on this function.
_WORKER_FRAME = re.compile(r'/multiprocessing/process\.py", line \d+ in _bootstrap')


def role_of(journal: Journal, session: Session) -> Role:
    """Say whether a process is a program of its own, or a worker or the kernel of another."""
    ancestors = _watched_ancestors(journal, session)
    if ancestors and _is_kernel(journal):
        return Role("kernel", _program_name(ancestors, session))

    program = _program_name([journal, *ancestors], session)
    if _is_worker(journal, session, has_watched_parent=bool(ancestors)):
        return Role("worker", program)
    return Role("main", program)


def _watched_ancestors(journal: Journal, session: Session) -> list[Journal]:
    """List a process's parent, that process's parent and so on, as far as they were watched."""
    # Each journal is used only once, since ids that were reused could form a circle.
    unused = {other.pid: other for other in session.journals if other is not journal}
    ancestors = []
    parent_pid = journal.parent_pid
    while parent_pid is not None and parent_pid in unused:
        parent = unused.pop(parent_pid)
        ancestors.append(parent)
        parent_pid = parent.parent_pid
    return ancestors


def _is_kernel(journal: Journal) -> bool:
    # A fork has its parent's cells among its events, though it has not run them.
    if journal.is_fork:
        return False
    return any("is_cell" in event for event in journal.all("source"))


def _program_name(lineage: Sequence[Journal], session: Session) -> str:
    """Name the nearest process that is no worker. A launcher such as ``uv`` is further up.

    In ``lineage``, each process is followed by its parent.
    """
    *descendants, oldest = lineage
    for journal in descendants:
        if not _is_worker(journal, session, has_watched_parent=True):
            return name_of(_command_of(journal))

    # The oldest is a worker if its program's journal was not kept. A fork still has that program's
    # command, but a spawned worker does not.
    command = _command_of(oldest)
    if _SPAWNED_WORKER_OPTION in command:
        return name_of(session.command)
    return name_of(command)


def _is_worker(journal: Journal, session: Session, *, has_watched_parent: bool) -> bool:
    """Say whether a process runs code on behalf of its parent."""
    command = _command_of(journal)
    if journal.is_fork or _SPAWNED_WORKER_OPTION in command:
        return True
    if not has_watched_parent:
        return False

    # The process runs code that another Python has put on its command line.
    if name_of(command).endswith(" -c"):
        return True
    if _WORKER_FRAME.search(journal.dump):
        return True
    # The process has handed an exception over, and another process died of that.
    return bool(passed_on(journal, session))


def _command_of(journal: Journal) -> list[str]:
    return journal.start.get("command") or ["Python"]
