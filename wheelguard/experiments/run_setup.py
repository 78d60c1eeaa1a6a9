"""Collect the changes of an experiment, and turn them into the overrides of one run."""

from __future__ import annotations

import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.execution.executor import CannotRunError, Executor, HiddenSymbols, RunOverrides
from wheelguard.experiments.mirror import FileEdit, mirror
from wheelguard.inventory.binary_file import BinaryFile

#: These variables hold lists with colons, so two changes can both add to one.
_LIST_VARIABLES = ("GLIBC_TUNABLES", "LD_PRELOAD")


class RunSetup:
    """The ways in which an experiment can change a run."""

    def __init__(self, executor: Executor, cleanup: contextlib.ExitStack) -> None:
        self._executor = executor
        self._cleanup = cleanup
        self._variables: dict[str, str] = {}
        self._library_folders: list[str] = []
        self._prelude = ""
        self._around: list[tuple[str, str, str]] = []
        self._hidden: dict[tuple[str | None, BinaryFile], set[str]] = defaultdict(set)
        self._edits: list[FileEdit] = []
        self._records_state = False
        self._needs_copy = False
        self._wheels: list[str] = []
        self._removed: set[str] = set()

    def new_folder(self) -> Path:
        """Make an empty folder that is removed after the run."""
        folder = tempfile.TemporaryDirectory(dir=self._executor.scratch)
        return Path(self._cleanup.enter_context(folder)).resolve()

    def shared_folder(self, name: str) -> Path:
        """Name a folder that all runs of the executor share, and that is removed after the last."""
        return self._executor.scratch / name

    def add_library_folder(self, folder: Path) -> None:
        """Let the loader search a folder after those that the user has in ``LD_LIBRARY_PATH``."""
        self._library_folders.append(str(folder))

    def set_variable(self, name: str, value: str) -> None:
        """Set an environment variable before the process starts."""
        if name in _LIST_VARIABLES and name in self._variables:
            value = f"{self._variables[name]}:{value}"
        self._variables[name] = value

    def run_first(self, source: str) -> None:
        """Run Python source before the job's imports."""
        self._prelude += source

    def run_around_import(self, module: str, before: str, after: str) -> None:
        """Run Python source before and after the import of a module."""
        self._around.append((module, before, after))

    def hide_symbols(
        self, root: str | None, provider: BinaryFile, symbols: Collection[str]
    ) -> None:
        """Hide symbols of a loaded file, in memory, while the file ``root`` is being opened."""
        self._hidden[root, provider].update(symbols)

    def edit_copy(self, edit: FileEdit) -> None:
        """Load an edited scratch copy of a file in place of the installed one."""
        self._edits.append(edit)

    def record_state(self) -> None:
        """Record all settings of the process after each import."""
        self._records_state = True

    def install(self, wheels: Sequence[str], removed: Collection[str] = ()) -> None:
        """Run in a copy of the environment that has other wheels, and lacks some distributions."""
        self._needs_copy = True
        self._wheels += wheels
        self._removed.update(removed)

    def overrides(self) -> RunOverrides:
        """Make the scratch files and the copy of the environment, and describe the run."""
        mirrors = mirror(self._edits, self.new_folder()) if self._edits else ()
        stand_in = None
        if self._needs_copy:
            try:
                stand_in = self._executor.stand_ins().with_wheels(self._wheels, self._removed)
            except WheelguardError as error:
                raise CannotRunError(" ".join(str(error).split()).lstrip(":, ")) from None
        return RunOverrides(
            env=self._variables,
            library_folders=tuple(self._library_folders),
            prelude=self._prelude,
            around=tuple(self._around),
            hidden=self._hidden_symbols(),
            mirrors=mirrors,
            inspects=self._records_state,
            stand_in=stand_in,
        )

    def _hidden_symbols(self) -> tuple[HiddenSymbols, ...]:
        hidden = []
        for (root, provider), symbols in self._hidden.items():
            offsets = provider.elf.symbols.visibility_offsets(symbols)
            if offsets:
                hidden.append(HiddenSymbols(root, provider.path, offsets))
        return tuple(hidden)
