"""The result of a rule: a possible cause of failure, with its fixes."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from wheelguard.model import Copy, Fix, Location, Outcome
from wheelguard.rules.finding_ids import identifier
from wheelguard.rules.undo import Undo
from wheelguard.text.escapes import one_line


class Risk(enum.IntEnum):
    """How likely the mechanism is to do harm, before any run is looked at."""

    LOW = 0
    POSSIBLE = 1
    LIKELY = 2


@dataclass(frozen=True, eq=False)
class Hazard:
    """A possible cause of failure that a rule found in one process."""

    rule: str
    risk: Risk
    #: The summary is one line, and the explanation is a paragraph.
    summary: str
    explanation: str
    distributions: tuple[str, ...]
    #: Those of the distributions that only use a library which the hazard damages.
    at_risk: tuple[str, ...] = ()
    #: The names that make up the id of the finding. If empty, the distributions are used.
    subjects: tuple[str, ...] = ()
    #: Names the one change that removes it together with other hazards. If empty, it stands alone.
    source: tuple[str, ...] = ()
    library: str | None = None
    symbols: tuple[str, ...] = ()
    copies: tuple[Copy, ...] = ()
    location: Location | None = None
    fixes: tuple[Fix, ...] = ()
    #: It describes a single wheel, and explains a failure only if a clue matches.
    for_publisher: bool = False
    #: Importing the first module before the second should avoid the hazard.
    reorder: tuple[str, str] | None = None
    #: The targets whose code is at risk.
    affects: frozenset[str] = frozenset()
    #: Words that suggest this hazard when the message of a failure contains them.
    clues: frozenset[str] = frozenset()
    #: The sample formats whose decoding uses the affected library.
    formats: frozenset[str] = frozenset()
    #: The only outcomes that the hazard can cause. Empty means any outcome.
    outcomes: frozenset[Outcome] = frozenset()
    #: Modules of the standard library are at risk.
    through_stdlib: bool = False
    #: A packed file is involved, so only its dynamic tables could be read.
    is_opaque: bool = False
    #: The hazard does not depend on glibc's loader, so it also applies on musl.
    is_portable: bool = False
    #: The hazard is so common that it is only a note, unless a failure suggests it.
    is_mild: bool = False
    #: The rule found the hazard because a failure's message contains a clue.
    is_stated: bool = False
    #: The clues name exactly this mechanism, so a match decides the cause.
    is_admitted: bool = False
    #: Distinguishes the forms that the hazard takes in different import orders.
    variant: str = ""
    #: How to remove the hazard from the process, and the interfaces most likely to matter.
    undo: Undo | None = None
    interfaces: frozenset[str] = frozenset()
    #: For a publisher's fix, an edit to a scratch copy that has the same effect as the rebuild.
    patches: Mapping[Fix, Undo] = field(default_factory=dict)

    @cached_property
    def id(self) -> str:
        """The id of its finding."""
        return identifier(self.rule, self.library, self.subjects or self.distributions)

    @property
    def cause(self) -> str:
        """An id that is equal for the hazards that one change removes."""
        return identifier("cause", "\0".join(self.source), ()) if self.source else self.id

    @property
    def is_serious(self) -> bool:
        """Whether it deserves a warning even if nothing fails."""
        return self.risk >= Risk.POSSIBLE and not self.is_mild

    def is_within(self, other: Hazard) -> bool:
        """Say whether a hazard of another process is this one, with at least the same symbols."""

        def form(each: Hazard) -> object:
            return each.rule, each.library, each.distributions, each.subjects, each.variant

        return form(self) == form(other) and set(other.symbols) >= set(self.symbols)

    def __post_init__(self) -> None:
        """Escape line ends, so that no name from a wheel can start a line of the report."""
        object.__setattr__(self, "summary", one_line(self.summary))
        object.__setattr__(self, "explanation", one_line(self.explanation))


def undo_of(hazards: Iterable[Hazard]) -> Undo:
    """Return the changes that remove all of some hazards."""
    return Undo.combined(hazard.undo for hazard in hazards if hazard.undo)
