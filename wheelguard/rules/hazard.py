"""The result of a rule: a possible cause of failure, with its fixes."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from wheelguard.actions.action import FixAction
from wheelguard.experiments.experiment import Experiment, combine
from wheelguard.model import Copy, Location, Outcome, RuleName
from wheelguard.rules.finding_ids import identifier
from wheelguard.text.escapes import one_line


class Risk(enum.IntEnum):
    """How likely the mechanism is to do harm, before any run is looked at."""

    LOW = 0
    POSSIBLE = 1
    LIKELY = 2


class Scope(enum.Enum):
    """What a hazard depends on."""

    #: How the modelled loader works. On musl, which has no model, the hazard is only a suspect.
    LOADER = enum.auto()
    #: Which packages are in the process, whatever the loader is.
    PROCESS = enum.auto()
    #: The files of one wheel. That concerns its publisher, unless a clue matches a failure.
    WHEEL = enum.auto()


@dataclass(frozen=True, kw_only=True)
class Identity:
    """What makes two hazards the same, beyond their rule and their library."""

    #: The names that make up the id of the finding. If empty, the distributions are used.
    subjects: tuple[str, ...] = ()
    #: Names the one change that removes this hazard together with others.
    source: tuple[str, ...] = ()
    #: Distinguishes the forms that the hazard takes in different import orders.
    variant: str = ""
    #: The distribution whose load with RTLD_GLOBAL is that source, if any.
    global_loader: str | None = None


@dataclass(frozen=True, kw_only=True)
class FailureSigns:
    """What a failure looks like when a hazard is its cause. The ranking compares the two."""

    #: The targets whose code is at risk, and whether modules of the standard library are.
    affects: frozenset[str] = frozenset()
    through_stdlib: bool = False
    #: Words that suggest the hazard when the message of a failure contains them.
    clues: frozenset[str] = frozenset()
    #: The rule found the hazard because a failure's message contains a clue.
    is_stated: bool = False
    #: The clues name exactly this mechanism, so a match decides the cause.
    is_decisive: bool = False
    #: Any other hazard that may explain the failure comes first.
    is_last_resort: bool = False
    #: Why the tie to the failure is only circumstantial, if it is. A proof takes its place.
    doubt: str = ""
    #: The libraries or versions that the system certainly lacks. No experiment can add to that.
    lacking: frozenset[str] = frozenset()
    #: The steps whose failure the rule itself has traced to the hazard.
    failed_steps: frozenset[str] = frozenset()
    #: The sample formats whose decoding uses the affected library.
    formats: frozenset[str] = frozenset()
    #: The only outcomes that the hazard can cause. Empty means any outcome.
    outcomes: frozenset[Outcome] = frozenset()


@dataclass(frozen=True, eq=False, kw_only=True)
class Hazard:
    """A possible cause of failure that a rule found in one process."""

    rule: RuleName
    risk: Risk
    #: The summary is one line, and the explanation is a paragraph.
    summary: str
    explanation: str

    #: These go into the finding as they are.
    distributions: tuple[str, ...]
    library: str | None = None
    symbols: tuple[str, ...] = ()
    copies: tuple[Copy, ...] = ()
    location: Location | None = None

    fixes: tuple[FixAction, ...] = ()
    #: Importing the first module before the second should avoid the hazard.
    reorder: tuple[str, str] | None = None
    #: The experiment that removes the hazard from the process, and so can prove it.
    undo: Experiment | None = None

    identity: Identity = Identity()
    signs: FailureSigns = FailureSigns()
    scope: Scope = Scope.LOADER
    #: The hazard is so common that it is only a note, unless a failure suggests it.
    is_mild: bool = False
    #: The dependencies that were not read, and whose files would decide whether there is a fault.
    unread: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # No name from a wheel may start a line of the report.
        object.__setattr__(self, "summary", one_line(self.summary))
        object.__setattr__(self, "explanation", one_line(self.explanation))
        if self.undo and not self.undo.parts():  # the rule found nothing that it can change
            object.__setattr__(self, "undo", None)

    @property
    def subjects(self) -> tuple[str, ...]:
        """The names that make up the id of the finding."""
        return self.identity.subjects or self.distributions

    @cached_property
    def id(self) -> str:
        """The id of the finding."""
        return identifier(self.rule, self.library, self.subjects)

    @property
    def cause(self) -> str:
        """An id that is equal for the hazards that one change removes."""
        if not self.identity.source:
            return self.id
        return identifier("cause", "\0".join(self.identity.source), ())

    @property
    def is_serious(self) -> bool:
        """Whether the hazard deserves a warning even if nothing fails."""
        return self.risk >= Risk.POSSIBLE and not self.is_mild

    @property
    def for_publisher(self) -> bool:
        """Whether the hazard describes a single wheel."""
        return self.scope is Scope.WHEEL

    def is_within(self, other: Hazard) -> bool:
        """Say whether a hazard of another process is this one, with at least the same symbols."""
        return self._form() == other._form() and set(self.symbols) <= set(other.symbols)

    def _form(self) -> tuple[object, ...]:
        identity = self.identity
        return self.rule, self.library, self.distributions, identity.subjects, identity.variant


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossingHazard(Hazard):
    """References of one package are bound to another copy of their library."""

    #: The interfaces that are split between the two copies, and so are likeliest to matter.
    interfaces: frozenset[str] = frozenset()
    #: A packed file is involved, so only its dynamic tables could be read.
    is_opaque: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedStateHazard(Hazard):
    """One package damages the state of a library, which can harm any user of that library."""

    #: Those of the distributions that only use the library.
    at_risk: tuple[str, ...] = ()


def undo_of(hazards: Iterable[Hazard]) -> Experiment:
    """Return the experiment that removes all of some hazards."""
    return combine(hazard.undo for hazard in hazards if hazard.undo)
