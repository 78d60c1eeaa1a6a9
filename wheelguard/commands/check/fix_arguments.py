"""Turn the options of a check back into the arguments with which ``fix`` repeats that check."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wheelguard.analysis.fix_hint import option

if TYPE_CHECKING:
    from wheelguard.commands.check.setup import CheckOptions


def fix_arguments(options: CheckOptions) -> tuple[str, ...]:
    """Return the targets, and each option that decides what is run or which fixes are tried."""
    words = []
    for target in options.targets:
        words.append(f"./{target}" if target.startswith("-") else target)
    if options.python:
        words += option("--python", options.python)

    repeatable = {
        "--with": options.requirements,
        "--requirement": options.requirement_files,
        "--extra": options.extras,
        "--group": options.groups,
        "--probe": options.probes,
        "--sample": options.samples,
    }
    for name, values in repeatable.items():
        for value in values:
            words += option(name, value)

    if options.orders != "auto":
        words += ["--orders", options.orders]
    if options.repeat > 1:
        words += ["--repeat", str(options.repeat)]
    numbers = {"--timeout": options.timeout, "--budget": options.budget, "--jobs": options.jobs}
    for name, number in numbers.items():
        if number is not None:
            words += [name, f"{number:g}"]
    if options.try_pins:
        words.append("--try-pins")
    return tuple(words)
