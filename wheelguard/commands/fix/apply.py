"""``fix --apply``: write the verified fixes into a project, or change nothing."""

from __future__ import annotations

import contextlib
import dataclasses
import difflib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tomlkit.exceptions import TOMLKitError

from wheelguard import guard
from wheelguard.commands.fix.project import locks
from wheelguard.commands.fix.project.change import Change, allows
from wheelguard.commands.fix.project.edit import Edit
from wheelguard.commands.fix.project.text_file import TextFile
from wheelguard.commands.fix.project.tool import ManagedProject
from wheelguard.commands.fix.project.transaction import Transaction
from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.host.process_log import mask_credentials
from wheelguard.host.tools import run_tool
from wheelguard.text.prose import listing

#: What a build leaves in a source tree, when the tool has to ask it for the project's metadata.
_BUILD_LEFTOVERS = ("*.egg-info", "*/*.egg-info")


@dataclass(frozen=True)
class Applied:
    """What has changed in a project."""

    change: Change
    #: The unified difference of the edited files, as lines.
    difference: Sequence[str]
    lock_file: Path | None
    #: A line for each release that has changed in the lock.
    lock_changes: Sequence[str]
    modified: Sequence[Path]
    added: Sequence[Path]
    deleted: Sequence[Path]
    remarks: Sequence[str]

    @property
    def is_empty(self) -> bool:
        """Whether the project had all of the change already."""
        return not (self.modified or self.added or self.deleted)


def apply(
    project: ManagedProject, drafted: Change, wheel_dir: Path, verified: Mapping[str, str]
) -> Applied:
    """Make a change whose wheels are still in a scratch folder."""
    progress.show("Changing the project")
    try:
        return _apply(project, drafted, wheel_dir, verified)
    except WheelguardError as error:
        refusal = f"nothing was changed, because {error}"
    if drafted.pins and project.lock_file:
        # A lock is for all of the project's Pythons, and a release may not exist for each.
        for_one_python = dataclasses.replace(drafted, is_for_one_python=True)
        with contextlib.suppress(WheelguardError):
            return _apply(project, for_one_python, wheel_dir, verified)
    if drafted.pins:
        pins = [drafted.pin_line(name) for name in drafted.pins]
        refusal += f"\nThe verified releases are {listing(pins, len(pins))}."
    raise WheelguardError(refusal)


def _apply(
    project: ManagedProject, drafted: Change, wheel_dir: Path, verified: Mapping[str, str]
) -> Applied:
    change = dataclasses.replace(drafted, wheels=[wheel_dir / path.name for path in drafted.wheels])
    lock_file = project.lock_file
    old_lock = locks.read_entries(lock_file) if lock_file else {}
    old_guards = _obsolete_guards(project, change)

    with Transaction() as files, _removing_build_leftovers(project.folder):
        if lock_file:
            files.keep(lock_file)
            if not lock_file.exists():
                project.start_lock(change, verified)
        for draft, path in zip(drafted.wheels, change.wheels, strict=True):
            data = draft.read_bytes()
            if path.exists() and path.read_bytes() != data:
                raise WheelguardError(f"{path} exists and differs. Choose another --wheel-dir.")
            files.write(path, data)
        difference = _edit(project.edits(change), files)

        progress.show("Locking the project")
        project.lock(change, verified)
        if lock_file and (old_data := files.originals[lock_file]):
            new_text = TextFile(lock_file.read_bytes()).text
            files.write(lock_file, TextFile(old_data).encode(new_text))
        for path in old_guards:
            files.delete(path)

        changed = files.changed_files()
        added = [file for file in changed if files.originals[file] is None]
        lock_changes = []
        if lock_file and old_lock:
            lock_changes = locks.describe_changes(old_lock, locks.read_entries(lock_file))
        return Applied(
            change=change,
            difference=difference,
            lock_file=lock_file,
            lock_changes=lock_changes,
            modified=[file for file in changed if file not in added and file not in old_guards],
            added=added,
            deleted=old_guards,
            remarks=list(_remarks(project, change)),
        )


def _edit(edits: Sequence[Edit], files: Transaction) -> list[str]:
    """Make some edits, and return the difference."""
    by_file: dict[Path, list[Edit]] = {}
    for edit in edits:
        own_edits = by_file.setdefault(Path(os.path.relpath(edit.file)), [])
        own_edits.append(edit)

    difference = []
    for file, own_edits in by_file.items():
        old = TextFile(file.read_bytes())
        text = old.text
        for edit in own_edits:
            try:
                text = edit.applied_to(text)
            except (TOMLKitError, ValueError) as error:
                raise WheelguardError(f"{file} could not be edited: {error}") from None
        files.write(file, old.encode(text))
        lines = difflib.unified_diff(
            old.text.splitlines(), text.splitlines(), str(file), str(file), n=2, lineterm=""
        )
        # The lines around a change may name an index with its password.
        difference += [mask_credentials(line) for line in _without_hashes(lines)]
    return difference


def _without_hashes(lines: Iterable[str]) -> Iterator[str]:
    """Count the lines that have only a hash. One release may have a hundred of them."""

    def sign_of_hash(line: str) -> str:
        return line[0] if line[1:].lstrip().startswith("--hash=") else ""

    for sign, group in itertools.groupby(lines, sign_of_hash):
        run = list(group)
        if sign and len(run) > 1:
            yield f"{sign}    ({len(run)} hashes)"
        else:
            yield from run


def _obsolete_guards(project: ManagedProject, change: Change) -> list[Path]:
    """List the project's own guard files that it will no longer refer to."""
    if not change.removes_guard and not any(map(_is_guard, change.wheels)):
        return []
    new_files = [path.resolve() for path in change.wheels]
    obsolete = []
    for path in dict.fromkeys(project.guard_files()):
        is_own = path.resolve().is_relative_to(project.folder.resolve())
        if is_own and _is_guard(path) and path.is_file() and path.resolve() not in new_files:
            obsolete.append(path)
    return obsolete


def _is_guard(wheel: Path) -> bool:
    return wheel.match(f"{guard.PACKAGE}-*.whl")


@contextlib.contextmanager
def _removing_build_leftovers(folder: Path) -> Iterator[None]:
    """Remove the metadata that a build has added to a project during the block."""

    def leftovers() -> set[Path]:
        return {path for pattern in _BUILD_LEFTOVERS for path in folder.glob(pattern)}

    before = leftovers()
    try:
        yield
    finally:
        for path in leftovers() - before:
            shutil.rmtree(path, ignore_errors=True)


def _remarks(project: ManagedProject, change: Change) -> Iterator[str]:
    yield from project.remarks(change)
    for name, version in change.pins.items():
        for declared in project.declarations_of(name):
            if not allows(declared.requirement, version):
                old = f"{declared.requirement.name}{declared.requirement.specifier}"
                yield f"{declared.file} asked for {old}. It now asks for {version}."
    if change.is_for_one_python:
        yield (
            f"The pins hold only for Python {change.python_version}, because the project could "
            "not be locked with them for its other Pythons. Run fix for those with --python."
        )
    for path in change.wheels:
        if _is_ignored_by_git(path):
            yield f"git ignores {path}, so a clone would lack it. Add it with git add --force."


def _is_ignored_by_git(file: Path) -> bool:
    try:
        run_tool(["git", "check-ignore", "--", file.name], "", seconds=30, cwd=file.parent)
    except WheelguardError:
        return False  # the file is not ignored, or there is no repository, or no git
    return True
