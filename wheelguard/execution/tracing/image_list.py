"""Where the loader gives no trace, replay the files that Python opened in the loader's model.

The child lists its loaded images when its last step is over. That list corrects the replay. A
process that crashes or hangs gives none, and then the replay stands alone.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping

from wheelguard.execution.events import EventLog
from wheelguard.execution.tracing.tracer import READING, LoadTracer
from wheelguard.loader.bindings import Bindings, LoadReason, Open
from wheelguard.loader.hosts import model_of
from wheelguard.loader.search import Search


class ImageListTracer(LoadTracer):
    """Serves macOS, musl and any other POSIX system."""

    level = "model"

    def plan(self) -> Mapping[str, object]:
        return {"lists_images": True}

    def bindings(self, log: EventLog, pid: int, search: Search) -> Bindings | None:
        if not log.all("start"):
            return None
        images = [log.resolve(file) for each in log.all("images") for file in each["files"]]
        failed = {each["step"] for each in log.all("exception")}
        identity = log.environment.site.identity
        present = set(map(identity, images))
        # A package may try a file and go on without it. In a failing step, the attempt counts.
        opens = [
            call
            for step, call in _opens(log)
            if not images
            or step in failed
            or "/" not in str(call.file)
            or identity(str(call.file)) in present
        ]
        with READING:
            model = model_of(log.environment.interpreter, search.catalog)
            found = model.predict(opens)
            known = set(map(identity, found.objects))
            if others := [Open(file) for file in images if identity(file) not in known]:
                found = model.predict([*opens, *others])  # native code has opened these
            log.find_own_code(found)
        return found


def _opens(log: EventLog) -> Iterator[tuple[int, Open]]:
    """Yield each file that Python opened, with the number of the step."""
    for event, target in zip(log.events, log.targets, strict=True):
        if event["event"] == "open" and (name := event["file"]) != "None":  # the program itself
            cause = LoadReason(target and target[0], log.location(event["line"]), event["route"])
            file = log.resolve(name) if "/" in name else name
            cause = dataclasses.replace(cause, opened=name)
            yield event["step"], Open(file, event["is_global"], cause=cause)
