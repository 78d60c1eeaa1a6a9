"""What ``fix`` prints: the outcome, the wheels and how to install them, and what remains."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from wheelguard import guard
from wheelguard.commands.fix.command import FixResult
from wheelguard.commands.fix.install_lines import Instruction
from wheelguard.commands.fix.wheel_sets import removed_ids
from wheelguard.environment import wheels
from wheelguard.model import Finding
from wheelguard.reporting.formats import text, words
from wheelguard.reporting.formats.terminal import plain, verbatim
from wheelguard.text.prose import counted, listing


def render(result: FixResult, instructions: Sequence[Instruction]) -> RenderableType:
    """Lay the result out."""
    source = result.after.source
    blocks: list[RenderableType] = [
        Group(_headline(result), *[plain(source, "dim")] * bool(source))
    ]
    blocks += (_wheel(path, result) for path in result.written)
    for sentence, lines in instructions:
        code = verbatim(textwrap.indent("\n".join(lines), " " * 4), "cyan")
        blocks.append(Group(plain(f"{sentence}:", "bold"), code))
    shown: set[str] = set()
    blocks += (_remaining(each, result, shown) for each in result.remaining)
    blocks.append(Group(*_closing(result), *text.footer(result.after)))
    return Group(*(part for block in blocks for part in (block, Text())))


def _indented(content: RenderableType, depth: int = 1) -> RenderableType:
    return Padding(content, (0, 0, 0, 2 * depth), expand=False)


def _headline(result: FixResult) -> Text:
    removed = removed_ids(result.plan)
    done = f"{counted(len(result.written), 'wheel')} for {counted(len(removed), 'error')}"
    if not result.written:
        done = "no errors with the installed guard" if result.old_guard.kept else "no errors"
    elif not removed:
        done = "a guard without the fixes that are no longer needed"
    if result.remaining:
        word, style = "not fixed", "bold red"
        left = f"{counted(len(result.remaining), 'error')} left"
        word, done = ("partly fixed", f"{done}, and {left}") if result.written else (word, left)
    elif not result.is_complete:
        word, style, done = "incomplete", "bold yellow", f"{done}, but not all could be checked"
    else:
        word, style = "fixed" if result.written else "nothing to fix", "bold green"
    return Text.assemble(plain(word, style), ": ", plain(f"{done} {words.scope(result.before)}"))


def _wheel(path: Path, result: FixResult) -> RenderableType:
    name = wheels.named_like(path).name
    lines: list[RenderableType] = [verbatim(f"Wrote {path}", "bold")]
    for candidate, errors in result.plan.items():
        if (candidate.repaired or guard.NAME) == name:
            lines.append(
                _indented(Text.assemble(plain("verified  ", "green"), plain(candidate.advice)))
            )
            lines += (_indented(Text.assemble("removes ", text.heading(e)), 6) for e in errors)
    for each in result.old_guard.kept if name == guard.NAME else ():
        lines.append(_indented(plain(f"kept      {each.advice}, from the installed guard")))
    return Group(*lines)


def _remaining(error: Finding, result: FixResult, shown: set[str]) -> RenderableType:
    lines: list[RenderableType] = [text.heading(error)]
    if rejected := result.rejected.get(error.id):
        lines.append(_indented(plain("Tried as a wheel, and not used", "bold")))
        lines += (_indented(plain(f"{title}: {why}"), 2) for title, why in rejected.items())
    elif all(each.id != error.id for each in result.after.findings):
        gone = "It did not come in the last check, but no fix was seen to remove it."
        lines.append(
            _indented(plain(f"{gone} --repeat helps with a failure that comes at random."))
        )
    elif not result.is_out_of_time:
        lines.append(_indented(plain("No fix was found that a wheel can carry.")))
    fixes = tuple(f for f in error.fixes if f.audience == "user" and f.status != "failed")
    if fixes := tuple(each for each in fixes if not (rejected and each.kind == "repair")):
        lines.append(text.fix_list(dataclasses.replace(error, fixes=fixes), shown))
    return Group(*lines)


def _closing(result: FixResult) -> Iterator[Text]:
    if result.remaining:
        yield plain("wheelguard check explains each error, and --try-pins tries nearby releases.")
    if result.is_out_of_time:
        yield plain("The search stopped before it had tried every fix. See --budget.")
    if result.old_guard.is_damaged:
        yield plain(f"The installed {guard.NAME} is damaged. Uninstall it first.")
    if result.dropped:
        advice = listing([f'"{each.advice}"' for each in result.dropped])
        yield plain(f"With the installed releases, no run needs the guard's fix {advice}.")
        if not (result.old_guard.kept or any(each.hooks for each in result.plan)):
            yield plain(f"If you gave the same probes as before, you can remove {guard.NAME}.")
    if result.written:
        passed = sum(run.outcome == "ok" for run in result.after.runs)
        yield plain(
            f"With {'the wheels' if result.written[1:] else 'the wheel'} installed in a copy of "
            f"the environment, {passed} of {counted(len(result.after.runs), 'run')} passed. "
            "Your environment and your project's files were not changed."
        )
