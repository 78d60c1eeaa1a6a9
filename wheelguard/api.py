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
    single = {
        "python": python,
        "orders": orders,
        "timeout": timeout,
        "jobs": jobs,
        "repeat": repeat,
        "budget": budget,
        "baseline": baseline,
    }
    options = [f"--{name}={_word(value)}" for name, value in single.items() if value is not None]
    options += [f"--with={each}" for each in _words(requirements)]
    options += _project_options(requirement_files, extras, groups)
    options += [f"--probe={each}" for each in _words(probes)]
    options += [f"--sample={each}" for each in _words(samples)]
    options += [f"--require={each}" for each in _words(require)]
    options += [] if diagnose else ["--no-diagnose"]
    options += ["--try-pins"] if try_pins else []
    options += ["--with-popular"] if with_popular else []
    return _run("check", options, targets)


def scan(
    targets: StrPath | Iterable[StrPath] = (),
    *,
    python: StrPath | None = None,
    requirement_files: StrPath | Iterable[StrPath] = (),
    extras: str | Iterable[str] = (),
    groups: str | Iterable[str] = (),
    require: str | Iterable[str] = (),
    platform: str | None = None,
    python_version: str | None = None,
    cache: bool = True,
    baseline: StrPath | None = None,
) -> Report:
    """List what the targets bundle and predict what collides, without running their code.

    The options are those of ``wheelguard scan``; ``requirement_files`` is ``-r``. Raises
    :class:`WheelguardError` if the job cannot be done.
    """
    options = [f"--require={each}" for each in _words(require)]
    options += _project_options(requirement_files, extras, groups)
    options += [] if python is None else [f"--python={_word(python)}"]
    options += [] if platform is None else [f"--platform={platform}"]
    options += [] if python_version is None else [f"--python-version={python_version}"]
    options += [] if cache else ["--no-cache"]
    options += [] if baseline is None else [f"--baseline={_word(baseline)}"]
    return _run("scan", options, targets)


def assert_no_conflicts(*targets: StrPath, **options: Any) -> Report:
    """Like :func:`check`, but raise ``AssertionError`` with the report unless it is ``ok``."""
    __tracebackhide__ = True
    report = check(targets, **options)
    if not report.ok:
        raise AssertionError(str(report))
    for note in report.untested:  # a passing assertion shows no report
        warnings.warn(note, stacklevel=2)
    return report


def _project_options(*values: StrPath | Iterable[StrPath]) -> list[str]:
    pairs = zip(("requirement", "extra", "group"), values, strict=True)
    return [f"--{option}={each}" for option, given in pairs for each in _words(given)]


def _word(value: StrPath | float) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _words(values: StrPath | Iterable[StrPath]) -> list[str]:
    return [_word(values)] if isinstance(values, (str, os.PathLike)) else list(map(_word, values))


def _run(command: str, options: list[str], targets: StrPath | Iterable[StrPath]) -> Report:
    arguments = [command, "--format=json", *options, "--", *_words(targets)]
    return from_document(subprocess_api.call("wheelguard.cli", arguments))
