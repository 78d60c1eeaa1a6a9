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
from wheelguard.commands.fix.other_guards import describe_other_guards
from wheelguard.commands.fix.wheel_sets import removed_ids
from wheelguard.environment import wheels
from wheelguard.model import Finding, Fix
from wheelguard.reporting.formats import text, words
from wheelguard.reporting.formats.terminal import plain, verbatim
from wheelguard.text.prose import counted, listing

_INDENT = 2
_VERIFIED_LABEL = "verified  "
#: The errors that a fix removes stand under its advice, one level further in.
_REMOVED_ERROR_INDENT = _INDENT + len(_VERIFIED_LABEL)


def render(
    result: FixResult, instructions: Sequence[Instruction], limits: Sequence[str] = ()
) -> RenderableType:
    """Lay the result out in blocks, with an empty line after each."""
    blocks = [_opening(result)]
    for path in result.written:
        blocks.append(_written_wheel(path, result))
    for instruction in instructions:
        blocks.append(_instruction(instruction))
    if limits:
        blocks.append(Group(*(plain(sentence, "yellow") for sentence in limits)))
    shown_code: set[str] = set()
    for error in result.remaining:
        blocks.append(_remaining_error(error, result, shown_code))
    blocks.append(Group(*_closing(result), *text.footer(result.after)))

    spaced: list[RenderableType] = []
    for block in blocks:
        spaced += [block, Text()]
    return Group(*spaced)


def _indented(content: RenderableType, columns: int = _INDENT) -> RenderableType:
    return Padding.indent(content, columns)


def _opening(result: FixResult) -> RenderableType:
    lines = [_headline(result)]
    if result.after.source:
        lines.append(plain(result.after.source, "dim"))
    return Group(*lines)


def _headline(result: FixResult) -> Text:
    done = _what_was_done(result)
    left = f"{counted(len(result.remaining), 'error')} left"
    if result.remaining and result.written:
        verdict = plain("partly fixed", "bold red")
        detail = f"{done}, and {left}"
    elif result.remaining:
        verdict = plain("not fixed", "bold red")
        detail = left
    elif not result.is_complete:
        verdict = plain("incomplete", "bold yellow")
        detail = f"{done}, but not all could be checked"
    else:
        verdict = plain("fixed" if result.written else "nothing to fix", "bold green")
        detail = done
    return Text.assemble(verdict, ": ", plain(f"{detail} {words.scope(result.before)}"))


def _what_was_done(result: FixResult) -> str:
    if not result.written:
        return "no errors with the installed guard" if result.old_guard.kept else "no errors"
    removed = removed_ids(result.plan)
    if not removed and result.old_guard.is_outdated and not result.dropped:
        return "a current guard in place of the one from an earlier release"
    if not removed:
        return "a guard without the fixes that are no longer needed"
    return f"{counted(len(result.written), 'wheel')} for {counted(len(removed), 'error')}"


def _written_wheel(path: Path, result: FixResult) -> RenderableType:
    """Show a wheel's fixes, each with the errors that it removes."""
    name = wheels.parse_wheel_path(path).name
    lines: list[RenderableType] = [verbatim(f"Wrote {path}", "bold")]
    for fix, errors in result.plan.items():
        carrier = fix.repaired or guard.NAME
        if carrier != name:
            continue
        advice = Text.assemble(plain(_VERIFIED_LABEL, "green"), plain(fix.advice))
        lines.append(_indented(advice))
        for error in errors:
            removal = Text.assemble("removes ", text.heading(error))
            lines.append(_indented(removal, _REMOVED_ERROR_INDENT))
    if name == guard.NAME:
        for kept in result.old_guard.kept:
            lines.append(_indented(plain(f"kept      {kept.advice}, from the installed guard")))
    return Group(*lines)


def _instruction(instruction: Instruction) -> RenderableType:
    code = textwrap.indent("\n".join(instruction.lines), "    ")
    return Group(plain(f"{instruction.sentence}:", "bold"), verbatim(code, "cyan"))


def _remaining_error(error: Finding, result: FixResult, shown_code: set[str]) -> RenderableType:
    """Show why no wheel removes an error, and what the user can do by hand."""
    lines: list[RenderableType] = [text.heading(error)]
    rejected = result.rejected.get(error.id)
    is_gone = all(finding.id != error.id for finding in result.after.findings)
    if rejected:
        lines.append(_indented(plain("Tried as a wheel, and not used", "bold")))
        for title, reason in rejected.items():
            lines.append(_indented(plain(f"{title}: {reason}"), 2 * _INDENT))
    elif is_gone:
        remark = (
            "It did not come in the last check, but no fix was seen to remove it. "
            "--repeat helps with a failure that comes at random."
        )
        lines.append(_indented(plain(remark)))
    elif _needs_system_packages(error):
        lines.append(_indented(plain("The system lacks a library. A guard cannot supply it.")))
    elif not result.is_out_of_time:
        lines.append(_indented(plain("No fix was found that a wheel can carry.")))

    fixes = _fixes_to_offer(error, were_wheels_tried=bool(rejected))
    if fixes:
        lines.append(text.fix_list(dataclasses.replace(error, fixes=fixes), shown_code))
    return Group(*lines)


def _needs_system_packages(error: Finding) -> bool:
    return any(fix.kind == "system-package" and fix.status != "failed" for fix in error.fixes)


def _fixes_to_offer(error: Finding, *, were_wheels_tried: bool) -> tuple[Fix, ...]:
    fixes = [fix for fix in error.fixes if fix.audience == "user" and fix.status != "failed"]
    if were_wheels_tried:  # a repair gives a wheel too
        fixes = [fix for fix in fixes if fix.kind != "repair"]
    return tuple(fixes)


def _closing(result: FixResult) -> Iterator[Text]:
    if not all(_needs_system_packages(error) for error in result.remaining):
        yield plain("wheelguard check explains each error, and --try-pins tries nearby releases.")
    if result.is_out_of_time:
        yield plain("The search stopped before it had tried every fix. See --budget.")
    if result.old_guard.is_damaged:
        yield plain(f"The installed {guard.NAME} is damaged. Uninstall it first.")
    if result.dropped:
        advice = listing([f'"{fix.advice}"' for fix in result.dropped])
        yield plain(f"With the installed releases, no run needs the guard's fix {advice}.")
        has_new_hooks = any(fix.hooks for fix in result.plan)
        if not result.old_guard.kept and not has_new_hooks:
            yield plain(f"If you gave the same probes as before, you can remove {guard.NAME}.")
    for remark in describe_other_guards(result.written):
        yield plain(remark, "yellow")
    if _replaces_the_guard(result):
        yield plain(f"The installed {guard.NAME} is no longer needed. Uninstall it.")
    if result.written:
        yield plain(_describe_last_check(result))


def _replaces_the_guard(result: FixResult) -> bool:
    """Say whether repaired wheels now remove every error that the installed guard was for."""
    old_guard = result.old_guard
    if not old_guard.retried or old_guard.kept or result.dropped or result.remaining:
        return False
    return not any(fix.hooks for fix in result.plan)


def _describe_last_check(result: FixResult) -> str:
    runs = result.after.runs
    passed = [run for run in runs if run.outcome == "ok"]
    subject = "the wheels" if len(result.written) > 1 else "the wheel"
    return (
        f"With {subject} installed in a copy of the environment, "
        f"{len(passed)} of {counted(len(runs), 'run')} passed. "
        "Your environment and your project's files were not changed."
    )
