"""The fixes that need a new release from a distribution's publisher."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from wheelguard.actions.action import Cost, FixAction
from wheelguard.actions.imports import LoadLocally
from wheelguard.experiments.experiment import Experiment
from wheelguard.model import FixKind, Location


@dataclass(frozen=True)
class PublisherAction(FixAction):
    """An action for the publisher of one distribution."""

    kind: ClassVar[FixKind] = "rebuild"
    cost = Cost.NEEDS_A_NEW_RELEASE

    #: Empty if the publisher of any party can act.
    distribution: str

    def publisher(self) -> str:
        return self.distribution


@dataclass(frozen=True)
class Rebuild(PublisherAction):
    """Change the build or the source in a way that wheelguard cannot try."""

    change: str
    lines: tuple[str, ...] = ()

    def advice(self) -> str:
        return self.change

    def code(self) -> Sequence[str]:
        return self.lines


@dataclass(frozen=True)
class HideSymbols(PublisherAction):
    """Stop exporting a library that is linked statically."""

    caveat = "tried on a patched copy"

    file_name: str
    library: str | None
    #: The code is compiled into the file's own objects, so a flag for archives does not hide it.
    is_template_code: bool = False
    #: An edit of a scratch copy that has the same effect as the new build.
    patch: Experiment | None = None

    def advice(self) -> str:
        if self.is_template_code:
            how = "a version script that ends in local: *"
            return f"hide the {self.library}: link {self.file_name} with {how}"
        what = self.library or "these symbols"
        return f"hide {what}: link {self.file_name} with -Wl,--exclude-libs,ALL"

    def experiment(self) -> Experiment | None:
        return self.patch


@dataclass(frozen=True)
class OpenLocally(PublisherAction):
    """Open a library with RTLD_LOCAL in the package's own source."""

    kind = "load-local"
    cost = Cost.CONTAINS_A_PACKAGE

    file_name: str
    location: Location | None
    #: The line of source with RTLD_LOCAL in it, if that could be worked out.
    changed_line: str | None

    def advice(self) -> str:
        where = f" ({self.location})" if self.location else ""
        return f"use RTLD_LOCAL in every call that opens {self.file_name}{where}"

    def code(self) -> Sequence[str]:
        return [self.changed_line] if self.changed_line else []

    def is_tried_by(self, other: FixAction) -> bool:
        # Dropping the flag from outside is the very change that the publisher is asked for.
        return isinstance(other, LoadLocally)
