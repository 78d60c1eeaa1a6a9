"""Parse the trace of a process that glibc writes under ``LD_DEBUG``."""

from __future__ import annotations

import dataclasses
import functools
import os
import re
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import BinaryIO

from wheelguard.host.limits import KB
from wheelguard.loader.bindings import (
    Bindings,
    GlobalLoad,
    LoadedObject,
    LoadReason,
    OpenAttempt,
    add_symbols,
)

#: ``libs`` gives the paths, ``reloc`` the lazy objects, and ``scopes`` the global loads.
LD_DEBUG = "bindings,files,libs,reloc,scopes"

# The lines of two threads can merge, so a line is found by the tab after its process id.
_EVENT = re.compile(
    rb"\t(?:file=(?P<name>[^\n]*?) \[\d+\];  (?:"
    rb"(?P<how>needed|dynamically loaded) by (?P<parent>[^\n]*?) \[\d+\]\n"
    rb"|(?P<mapped>generating) link map|(?P<unmapped>destroying) link map)"
    rb"|  trying file=(?P<tried>[^\n]*)"
    rb"|add (?P<added>[^\n]*?) \[\d+\] to global scope"
    rb"|relocation processing: (?P<lazy>[^\n]*) \(lazy\)\n"
    rb"|(?P<opened>opening file=|calling init: )"
    rb"|object=)"  # this line too separates the additions of two dlopen calls
)
#: The loader writes such a line just before it takes back the files of a ``dlopen``.
_LOOKUP_ERROR = re.compile(rb": error: \w+ lookup error: ([^\n]*) \((?:fatal|continued)\)\n")
_LONGEST_ERROR = 8192
# A line for a symbol reads: binding file USER [0] to PROVIDER [0]: normal symbol `NAME'
# A path may have a backtick too. It is much quicker to skip to a backtick than to some words.
_BINDING = re.compile(rb"\tbinding file ([^`]*(?:`(?<! symbol `)[^`]*)*)`([^']*)")
_BINDING_FILES = re.compile(
    rb"(?P<user>.*?) \[\d+\] to (?P<provider>.*) \[\d+\]: \w+ symbol ", re.DOTALL
)
#: A larger block is slower, since it no longer fits into the processor's cache.
_BLOCK_SIZE = 256 * KB
#: Sets of symbols, by a hash of their text. The processes of one check have most sets in common.
_SYMBOL_SETS: weakref.WeakValueDictionary[int, frozenset[str]] = weakref.WeakValueDictionary()


def parse(
    trace: BinaryIO,
    executable: str,
    resolve: Callable[[str], str],
    program: bytes,
) -> Bindings:
    """Build the record of bindings from a trace. An offset into the trace serves as the time.

    ``program`` is the name that the executable was started under, if that is not its path.
    """

    @functools.cache
    def path_of(traced_name: bytes) -> str:
        if traced_name == program:
            return executable
        name = os.fsdecode(traced_name)
        if name == executable or "/" not in name:
            return name
        return resolve(name)

    loads = _LoadParser(executable, path_of)
    symbols = _SymbolParser(path_of)
    for offset, block in _blocks(trace):
        loads.feed(block, offset)
        symbols.feed(block)
    return Bindings(
        executable=executable,
        objects=loads.objects,
        global_loads=loads.global_loads(),
        bound=symbols.bound(),
        unfound=frozenset(os.fsdecode(name) for name in loads.unfound),
        attempts=tuple(loads.attempts.all),
    )


def _blocks(trace: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Yield blocks of whole lines, each after its offset. A trace can be too large for memory."""
    offset = 0
    while block := trace.read(_BLOCK_SIZE) + trace.readline():
        yield offset, block
        offset += len(block)


class _AttemptParser:
    """Follows each ``dlopen`` to its end. The trace has no line that says that one has failed."""

    def __init__(self) -> None:
        self.all: list[OpenAttempt] = []
        #: The last attempt is still finding and linking its files.
        self._is_running = False
        self._last_needed: str | None = None

    def begin(self, name: str, caller: str, time: int) -> None:
        self.all.append(OpenAttempt(name, caller, time, unfound=name))
        self._is_running = False

    def need(self, name: str) -> None:
        self._last_needed = name

    def map(self, path: str, *, is_root: bool) -> None:
        self._last_needed = None
        if is_root:
            self.all[-1] = dataclasses.replace(
                self.all[-1], has_failed=False, path=path, unfound=None
            )
            self._is_running = True

    def succeed(self) -> None:
        self._is_running = False

    def unmap(self, before: bytes, time: int) -> None:
        """Note that a file is taken back. ``before`` is the end of the trace up to ``time``."""
        if not self._is_running:
            return  # dlclose does that too
        self._is_running = False
        attempt = self.all[-1]
        errors = _LOOKUP_ERROR.findall(before[attempt.time - time :])
        if errors:
            self.all[-1] = dataclasses.replace(
                attempt, has_failed=True, error=os.fsdecode(errors[-1])
            )
        else:
            self.all[-1] = dataclasses.replace(attempt, has_failed=True, unfound=self._last_needed)


class _LoadParser:
    """Collects the loaded objects, and the additions to the global scope."""

    def __init__(self, executable: str, path_of: Callable[[bytes], str]) -> None:
        self._path_of = path_of
        self.objects = {
            executable: LoadedObject(
                path=executable,
                name=executable,
                root=executable,
                parent=None,
                time=0,
                cause=LoadReason(),
            )
        }
        #: The names that were asked for, until a file is loaded for them.
        self.unfound: set[bytes] = set()
        self.attempts = _AttemptParser()
        self._end_of_last_block = b""
        #: The paths that each ``dlopen`` added to the global scope, by the time of the first.
        self._additions: dict[int, list[str]] = {}
        #: The paths of the current run of additions. Any other event ends the run.
        self._current_additions: list[str] | None = None

        # glibc describes one load in several lines. These hold what the earlier lines said.
        self._root = executable
        self._parent: str | None = None
        self._is_dlopen = False
        self._last_tried = b""

    def feed(self, block: bytes, offset: int) -> None:
        """Read the events in a block of the trace."""
        for event in _EVENT.finditer(block):
            if event["added"]:
                self._add_to_global_scope(event["added"], time=offset + event.start())
                continue
            self._current_additions = None
            if event["how"]:
                self._parent = self._path_of(event["parent"])
                self._is_dlopen = event["how"] != b"needed"
                self.unfound.add(event["name"])
                name = os.fsdecode(event["name"])
                if self._is_dlopen:
                    self.attempts.begin(name, self._parent, time=offset + event.start())
                else:
                    self.attempts.need(name)
            elif event["tried"]:
                self._last_tried = event["tried"]
            elif event["mapped"]:
                self.unfound.discard(event["name"])
                self._add_object(event["name"], time=offset + event.start())
            elif event["lazy"]:
                self._mark_lazy(event["lazy"])
            elif event["opened"]:
                self.attempts.succeed()
            elif event["unmapped"]:
                end = event.start()
                before = self._end_of_last_block + block[max(end - _LONGEST_ERROR, 0) : end]
                self.attempts.unmap(before[-_LONGEST_ERROR:], time=offset + end)
        self._end_of_last_block = block[-_LONGEST_ERROR:]

    def global_loads(self) -> tuple[GlobalLoad, ...]:
        """Return the ``dlopen`` calls that added objects to the global scope."""
        return tuple(
            GlobalLoad(root=paths[0], paths=tuple(paths), time=time, cause=LoadReason())
            for time, paths in self._additions.items()
        )

    def _add_object(self, name: bytes, time: int) -> None:
        # glibc searches for a name without a slash, and stops at the file that it can use.
        path = self._path_of(name if b"/" in name else self._last_tried)
        self.attempts.map(path, is_root=self._is_dlopen)
        if self._is_dlopen:
            self._root = path
        if path not in self.objects:
            self.objects[path] = LoadedObject(
                path=path,
                name=os.fsdecode(name),
                root=self._root,
                parent=self._parent,
                time=time,
                cause=LoadReason(),
            )

    def _mark_lazy(self, name: bytes) -> None:
        path = self._path_of(name)
        if path in self.objects:
            self.objects[path] = dataclasses.replace(self.objects[path], is_lazy=True)

    def _add_to_global_scope(self, name: bytes, time: int) -> None:
        if self._current_additions is None:
            self._current_additions = []
            self._additions[time] = self._current_additions
        self._current_additions.append(self._path_of(name))


class _SymbolParser:
    """Collects the symbols that each user takes from each provider.

    These lines are too many to parse in full. So they are grouped by the text that names the two
    files, and that text is parsed once for each group.
    """

    def __init__(self, path_of: Callable[[bytes], str]) -> None:
        self._path_of = path_of
        #: For each group, one text from each block, with one symbol on each line.
        self._texts: dict[bytes, list[bytes]] = defaultdict(list)

    def feed(self, block: bytes) -> None:
        """Read the bindings in a block of the trace."""
        groups = defaultdict(list)
        for files, symbol in _BINDING.findall(block):
            groups[files].append(symbol)
        # One text needs far less memory than a list of names.
        for files, symbols in groups.items():
            self._texts[files].append(b"\n".join(symbols))

    def bound(self) -> dict[str, dict[str, frozenset[str]]]:
        """Return the symbols by the paths of their user and of their provider."""
        bound: dict[str, dict[str, frozenset[str]]] = defaultdict(dict)
        for files, texts in self._texts.items():
            names = _BINDING_FILES.fullmatch(files)
            if names is None:
                continue
            user = self._path_of(names["user"])
            provider = self._path_of(names["provider"])
            if "/" not in user or "/" not in provider:
                continue  # the kernel's vDSO has no file
            add_symbols(bound[user], provider, _symbol_set(b"\n".join(texts)))
        return dict(bound)


def _symbol_set(text: bytes) -> frozenset[str]:
    """Return the set of the names on the lines of a text. Equal texts share one set."""
    key = hash(text)
    symbols = _SYMBOL_SETS.get(key)
    if symbols is None:
        symbols = frozenset(text.decode("latin-1").split("\n"))
        _SYMBOL_SETS[key] = symbols
    return symbols
