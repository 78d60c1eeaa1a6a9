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
from wheelguard.actions.action import WheelFix
from wheelguard.commands.fix.apply import Applied
from wheelguard.commands.fix.command import FixResult
from wheelguard.commands.fix.other_guards import describe_other_guards
from wheelguard.commands.fix.project.edit import Instruction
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
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


def render(
    result: FixResult, instructions: Sequence[Instruction], limits: Sequence[str] = ()
) -> RenderableType:
    """Lay the result out in blocks, with an empty line after each."""
    blocks = [_opening(result)]
    for path in result.written:
        blocks.append(_written_wheel(path, result))
    for fix, errors in result.plan.items():
        if fix.pins:
            blocks.append(Group(*_verified_fix(fix, errors)))
    if result.applied:
        blocks += _changes(result.applied)
    if result.sync_commands:
        sentence = "Your environment was not changed. To bring it in step with the project, run"
        blocks.append(_instruction(Instruction(sentence, list(result.sync_commands))))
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
    has_fixes = bool(result.written or result.pins)
    if result.remaining and has_fixes:
        verdict = plain("partly fixed", "bold red")
        detail = f"{done}, and {left}"
    elif result.remaining:
        verdict = plain("not fixed", "bold red")
        detail = left
    elif result.has_unapplied_pins:
        verdict = plain("not applied", "bold red")
        detail = done
    elif not result.is_complete:
        verdict = plain("incomplete", "bold yellow")
        detail = f"{done}, but not all could be checked"
    else:
        verdict = plain("fixed" if has_fixes else "nothing to fix", "bold green")
        detail = done
    return Text.assemble(verdict, ": ", plain(f"{detail} {words.scope(result.before)}"))


def _what_was_done(result: FixResult) -> str:
    if result.pins:
        fixes = [counted(len(result.pins), "pin")]
        if result.written:
            fixes.append(counted(len(result.written), "wheel"))
        return f"{listing(fixes)} for {counted(len(removed_ids(result.plan)), 'error')}"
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
        if not fix.pins and name == (fix.repaired or guard.NAME):
            lines += _verified_fix(fix, errors)
    if name == guard.NAME:
        for kept in result.old_guard.kept:
            lines.append(_indented(plain(f"kept      {kept.advice}, from the installed guard")))
    return Group(*lines)


def _verified_fix(fix: WheelFix, errors: Sequence[Finding]) -> Iterator[RenderableType]:
    yield _indented(Text.assemble(plain(_VERIFIED_LABEL, "green"), plain(fix.advice)))
    for error in errors:
        yield _indented(Text.assemble("removes ", text.heading(error)), _REMOVED_ERROR_INDENT)


def _changes(applied: Applied) -> Iterator[RenderableType]:
    """Show what has changed in the project, and how to undo that."""
    if applied.is_empty:
        yield plain("The project has these fixes already, so no file was changed.")
        return
    if applied.difference:
        yield Group(
            *(verbatim(line, _DIFF_STYLES.get(line[:1], "")) for line in applied.difference)
        )
    if applied.lock_changes:
        yield _instruction(Instruction(f"Changed in {applied.lock_file}", [*applied.lock_changes]))

    lines = [plain(f"Deleted {path}.") for path in applied.deleted]
    if applied.lock_file in applied.added:
        lines.append(plain(f"Wrote {applied.lock_file}, with the releases that were verified."))
    lines += [plain(remark, "yellow") for remark in applied.remarks]
    steps = []
    if restored := [str(file) for file in (*applied.modified, *applied.deleted)]:
        steps.append(f"restore {listing(restored, len(restored))} from version control")
    if added := [str(file) for file in applied.added]:
        steps.append(f"delete {listing(added, len(added))}")
    lines.append(plain(f"Commit these files together. To undo the change, {', and '.join(steps)}."))
    yield Group(*lines)


def _instruction(instruction: Instruction) -> RenderableType:
    code = textwrap.indent("\n".join(instruction.lines), "    ")
    return Group(plain(f"{instruction.sentence}:", "bold"), verbatim(code, "cyan"))


def _remaining_error(error: Finding, result: FixResult, shown_code: set[str]) -> RenderableType:
    """Show why no wheel removes an error, and what the user can do by hand."""
    lines: list[RenderableType] = [text.heading(error)]
    rejected = result.rejected.get(error.id)
    is_gone = all(finding.id != error.id for finding in result.after.findings)
    if rejected:
        lines.append(_indented(plain("Tried, and not used", "bold")))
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
    if result.has_unapplied_pins:
        yield plain("No wheel can carry a pin. With --apply, fix writes pins into your project.")
    if result.applied and result.remaining:
        yield plain("The verified fixes are in the project. The errors that are left have none.")
    if not all(_needs_system_packages(error) for error in result.remaining):
        pins = "" if result.has_tried_pins else ", and --try-pins tries other releases"
        yield plain(f"wheelguard check explains each error{pins}.")
    if result.is_out_of_time:
        yield plain("The search stopped before it had tried every fix. See --budget.")
    if result.old_guard.is_damaged:
        yield plain(f"The installed {guard.NAME} is damaged. Uninstall it first.")
    if result.dropped:
        advice = listing([f'"{fix.advice}"' for fix in result.dropped])
        yield plain(f"With the installed releases, no run needs the guard's fix {advice}.")
    if any(result.pins.keys() & fix.releases.keys() for fix in result.old_guard.kept):
        yield plain("The guard was verified on other releases. Install the pins and run fix again.")
    for fix in result.old_guard.untested:
        yield plain(
            f'The guard keeps "{fix.advice}", though its packages have changed. It was found with '
            "your own probes. Give them again to learn whether it is still needed.",
            "yellow",
        )
    if result.is_guard_needless:
        yield plain(_describe_needless_guard(result))
    for remark in describe_other_guards(result.written):
        yield plain(remark, "yellow")
    if result.written or result.pins:
        yield plain(_describe_last_check(result))


def _describe_needless_guard(result: FixResult) -> str:
    if result.applied:
        sentence = f"{guard.NAME} is no longer needed, and was taken out of the project."
        if result.dropped:
            sentence += " Undo this if you did not give the same probes as before."
        return sentence
    if result.dropped:
        return (
            f"If you gave the same probes as before, you can remove {guard.NAME}: "
            "it is no longer needed. --apply takes it out of a project."
        )
    # Repaired wheels or pins now remove every error that the guard was for.
    return f"The installed {guard.NAME} is no longer needed. Uninstall it."


def _describe_last_check(result: FixResult) -> str:
    runs = result.after.runs
    passed = [run for run in runs if run.outcome == "ok"]
    subject = "the wheels" if len(result.written) > 1 else "the wheel"
    if result.pins:
        subject = "these fixes"
    sentence = (
        f"With {subject} installed in a copy of the environment, "
        f"{len(passed)} of {counted(len(runs), 'run')} passed."
    )
    if result.applied:
        return sentence
    return f"{sentence} Your environment and your project's files were not changed."
