"""The records of a name clash, and the groups of clashes that each become one finding."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.hazard import Risk
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted


@dataclass(frozen=True, kw_only=True)
class Link:
    """``user`` needs a library by its ``name``, and the loader gives it the file ``loaded``."""

    name: str
    #: What the finding calls the library.
    library: str
    user: BinaryFile
    #: The file on the user's own search path. None stands for a copy of the system.
    intended: BinaryFile | None
    loaded: BinaryFile


@dataclass(frozen=True)
class Clash:
    """A link to a file that may not fit its user."""

    link: Link
    risk: Risk
    #: The rest of a sentence that starts with "That file".
    problem: str
    symbols: tuple[str, ...] = ()
    #: The message of a real failure has one of the symbols.
    is_named_by_failure: bool = False


@dataclass(frozen=True)
class ClashGroup:
    """The clashes over one library between one pair of parties."""

    clashes: list[Clash]

    @property
    def worst(self) -> Clash:
        """The clash that the finding describes."""
        return max(self.clashes, key=lambda clash: (clash.is_named_by_failure, clash.risk))


def lacking_symbols(link: Link, symbols: Iterable[str], risk: Risk) -> Clash:
    """Describe a loaded file that does not export some symbols that its user imports."""
    names = tuple(sorted(symbols))
    problem = f"lacks {counted(len(names), 'symbol')} ({symbol_listing(names)})"
    return Clash(link, risk, problem, symbols=names)


def group_clashes(process: ProcessView, clashes: Iterable[Clash]) -> list[ClashGroup]:
    """Group clashes by their library, the party that loaded the file, and the user's party."""
    groups = defaultdict(list)
    for clash in clashes:
        link = clash.link
        first = process.loader_of(link.loaded.path)
        victim = process.loader_of(link.user.path)
        groups[link.library, first, victim].append(clash)
    return [ClashGroup(members) for members in groups.values()]
