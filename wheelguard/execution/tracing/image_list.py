"""Where the loader gives no trace, replay the files that Python opened in the loader's model.

The child lists its loaded images when its last step is over. That list corrects the replay. A
process that crashes or hangs gives no list, and then the replay stands alone.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from wheelguard.execution.events import EventLog
from wheelguard.execution.own_code import register_own_code
from wheelguard.execution.tracing.tracer import CATALOG_LOCK, LoadTracer
from wheelguard.loader.bindings import Bindings, LoadReason, OpenCall
from wheelguard.loader.hosts import model_of
from wheelguard.loader.search import LibrarySearch

#: What the child records for ``dlopen(NULL)``, which opens the program itself.
_THE_PROGRAM = "None"


class ImageListTracer(LoadTracer):
    """Traces a process on macOS, musl and any other POSIX system."""

    level = "model"

    def plan(self) -> Mapping[str, object]:
        return {"lists_images": True}

    def bindings(self, log: EventLog, pid: int, search: LibrarySearch) -> Bindings | None:
        if log.start_time is None:
            return None
        images = _listed_images(log)
        opens = _opens_to_replay(log, images)
        identity = log.environment.site.identity

        with CATALOG_LOCK:
            model = model_of(log.environment.interpreter, search.catalog)
            bindings = model.predict(opens)

            # An image that the replay does not explain was opened by native code.
            explained = {identity(path) for path in bindings.objects}
            native_opens = [OpenCall(file) for file in images if identity(file) not in explained]
            if native_opens:
                bindings = model.predict([*opens, *native_opens])
            register_own_code(log, bindings)
        return bindings


def _listed_images(log: EventLog) -> list[str]:
    images: list[str] = []
    for event in log.all("images"):
        images.extend(log.resolve(file) for file in event["files"])
    return images


def _opens_to_replay(log: EventLog, images: Sequence[str]) -> list[OpenCall]:
    """List Python's calls of ``dlopen``, without the failed ones that a package coped with."""
    identity = log.environment.site.identity
    loaded = {identity(file) for file in images}
    failed_steps = {event["step"] for event in log.all("exception")}

    def counts(step: int, file: str) -> bool:
        # Without a list, or with a bare name to search for, nothing shows that the call failed.
        if not images or "/" not in file:
            return True
        # In a failing step, the attempt may be the cause.
        if step in failed_steps:
            return True
        return identity(file) in loaded

    return [call for step, call in _recorded_opens(log) if counts(step, str(call.file))]


def _recorded_opens(log: EventLog) -> Iterator[tuple[int, OpenCall]]:
    """Yield each file that Python opened, with the number of the step."""
    for event, target in zip(log.events, log.targets, strict=True):
        if event["event"] != "open" or event["file"] == _THE_PROGRAM:
            continue
        name = event["file"]
        cause = LoadReason(
            target=target.name if target else None,
            location=log.location(event["line"]),
            route=event["route"],
            opened=name,
        )
        file = log.resolve(name) if "/" in name else name
        yield event["step"], OpenCall(file, is_global=event["is_global"], cause=cause)
