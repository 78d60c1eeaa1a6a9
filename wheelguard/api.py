"""The Python API.

Each call runs the command line in a subprocess. Loading NumPy or Pillow into the caller would
change the very import order that its tests depend on.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import Any, Literal

from wheelguard.host import subprocess_api
from wheelguard.model import Report, from_document

StrPath = str | os.PathLike[str]


def check(
    targets: StrPath | Iterable[StrPath] = (),
    *,
    python: StrPath | None = None,
    requirements: StrPath | Iterable[StrPath] = (),
    requirement_files: StrPath | Iterable[StrPath] = (),
    extras: str | Iterable[str] = (),
    groups: str | Iterable[str] = (),
    dev: bool = True,
    probes: StrPath | Iterable[StrPath] = (),
    samples: StrPath | Iterable[StrPath] = (),
    require: str | Iterable[str] = (),
    orders: Literal["auto", "all", "given"] | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    repeat: int | None = None,
    diagnose: bool = True,
    budget: float | None = None,
    try_pins: bool = False,
    with_popular: bool = False,
    baseline: StrPath | None = None,
) -> Report:
    """Import the targets in fresh processes, in every order, and explain what fails.

    The options are those of ``wheelguard check``; ``requirements`` is ``--with``,
    ``requirement_files`` is ``-r``, and ``probes`` is ``--probe``. Raises :class:`WheelguardError`
    if the job cannot be done.
    """
    command_line = _CommandLine("check")
    command_line.add_value("--python", python)
    command_line.add_values("--with", requirements)
    command_line.add_values("--requirement", requirement_files)
    command_line.add_values("--extra", extras)
    command_line.add_values("--group", groups)
    if not dev:
        command_line.add_flag("--no-dev")
    command_line.add_values("--probe", probes)
    command_line.add_values("--sample", samples)
    command_line.add_values("--require", require)
    command_line.add_value("--orders", orders)
    command_line.add_value("--timeout", timeout)
    command_line.add_value("--jobs", jobs)
    command_line.add_value("--repeat", repeat)
    command_line.add_value("--budget", budget)
    command_line.add_value("--baseline", baseline)
    if not diagnose:
        command_line.add_flag("--no-diagnose")
    if try_pins:
        command_line.add_flag("--try-pins")
    if with_popular:
        command_line.add_flag("--with-popular")
    return command_line.run(targets)


def scan(
    targets: StrPath | Iterable[StrPath] = (),
    *,
    python: StrPath | None = None,
    requirement_files: StrPath | Iterable[StrPath] = (),
    extras: str | Iterable[str] = (),
    groups: str | Iterable[str] = (),
    dev: bool = True,
    require: str | Iterable[str] = (),
    root: StrPath | None = None,
    platform: str | None = None,
    python_version: str | None = None,
    cache: bool = True,
    baseline: StrPath | None = None,
) -> Report:
    """List what the targets bundle and predict what collides, without running their code.

    The options are those of ``wheelguard scan``; ``requirement_files`` is ``-r``. Raises
    :class:`WheelguardError` if the job cannot be done.
    """
    command_line = _CommandLine("scan")
    command_line.add_value("--python", python)
    command_line.add_values("--requirement", requirement_files)
    command_line.add_values("--extra", extras)
    command_line.add_values("--group", groups)
    if not dev:
        command_line.add_flag("--no-dev")
    command_line.add_values("--require", require)
    command_line.add_value("--root", root)
    command_line.add_value("--platform", platform)
    command_line.add_value("--python-version", python_version)
    command_line.add_value("--baseline", baseline)
    if not cache:
        command_line.add_flag("--no-cache")
    return command_line.run(targets)


def assert_no_conflicts(*targets: StrPath, **options: Any) -> Report:
    """Like :func:`check`, but raise ``AssertionError`` with the report unless it is ``ok``.

    If the project has ``fail-on = "never"``, errors give a Python warning instead.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line, and not this function
    report = check(targets, **options)
    if not report.ok:
        if report.fail_on != "never" or not report.is_complete:
            raise AssertionError(str(report))
        warnings.warn(str(report), stacklevel=2)
    for note in report.untested:  # a passing assertion shows no report
        warnings.warn(note, stacklevel=2)
    return report


class _CommandLine:
    """The words of a command that gives a report in JSON."""

    def __init__(self, command: Literal["check", "scan"]) -> None:
        # Standard error may become the text of an exception, so it must not hold progress.
        self._words = [command, "--format=json", "--quiet"]

    def add_flag(self, option: str) -> None:
        self._words.append(option)

    def add_value(self, option: str, value: StrPath | float | None) -> None:
        if value is not None:
            # With "=", a value that starts with a dash is not taken for an option.
            self._words.append(f"{option}={_as_word(value)}")

    def add_values(self, option: str, values: StrPath | Iterable[StrPath]) -> None:
        for word in _as_words(values):
            self.add_value(option, word)

    def run(self, targets: StrPath | Iterable[StrPath]) -> Report:
        words = [*self._words, "--", *_as_words(targets)]
        return from_document(subprocess_api.call("wheelguard.cli", words))


def _as_word(value: StrPath | float) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _as_words(values: StrPath | Iterable[StrPath]) -> list[str]:
    if isinstance(values, (str, os.PathLike)):
        return [_as_word(values)]
    return [_as_word(value) for value in values]
