"""Put a failure, and what the experiments showed of it, into words."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence

from wheelguard.analysis import symptoms
from wheelguard.analysis.cases import Case, Cause
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.analysis.statistics import Tally
from wheelguard.execution.records import CommandRecord
from wheelguard.host.facilities import FACILITIES
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.names import symbol_listing
from wheelguard.text.escapes import shell_word
from wheelguard.text.prose import counted, listing

_VERBS = {
    "error": "fails",
    "crash": "crashes",
    "timeout": "hangs",
    "wrong-result": "gives a wrong result",
}
_ROLES = {"main": "", "worker": "a worker of ", "kernel": "the kernel of "}


def headline(
    ranked: RankedFailure, hazard: Hazard | None = None, *, is_proven: bool = False
) -> str:
    """Say in one line what failed, and where or when."""
    if not ranked.record.is_command:
        return _order_headline(ranked, hazard.reorder if hazard else None)
    if hazard is None:
        return _command_headline(ranked)
    link = ", and the cause may be that" if ranked.is_indirect and not is_proven else ":"
    return f"{_command_headline(ranked)}{link} {hazard.summary}"


def _order_headline(ranked: RankedFailure, pair: tuple[str, str] | None) -> str:
    """``pair`` is the order that a hazard says would have been right."""
    step, order = ranked.failure.step, ranked.record.order
    verb = _VERBS[ranked.failure.outcome]
    if step.kind == "start":
        return f"the interpreter {verb} before the first import"
    if step.kind == "exit":
        what = f"Python {verb} at exit"
    elif step.sample is not None and step.target is not None:
        kind = step.sample.name if step.sample.is_users else step.sample.format.upper()
        what = f"{step.target} {'cannot decode' if verb == 'fails' else f'{verb} on'} {kind}"
        what += " in a forked worker" if step.forks else ""
    elif step.sample is not None:
        what = f"the standard library's {step.sample.format} {verb}"
    else:
        what = f"{step.name} {verb}"

    if len(order) == 1:
        return f"{what} on its own" if step.target else f"{what} after import {order[0]}"
    if pair and ranked.passes_elsewhere and pair[1] in order and pair[0] in order:
        when = "first" if pair[0] == step.target else f"before {pair[0]}"
        return f"{what} when {pair[1]} is imported {when}"
    if step.kind == "import" and order[0] == step.target:
        return what
    if step.kind == "import":
        return f"{what} after {listing(order[: order.index(str(step.target))])}"
    return f"{what} after import {', '.join(order)}"


def _command_headline(ranked: RankedFailure) -> str:
    record, failure = ranked.record, ranked.failure
    assert isinstance(record, CommandRecord)
    who = _ROLES[record.role.kind] + record.role.program
    where = f" at {failure.site.location}" if failure.site.location else ""
    verb = _VERBS[failure.outcome]
    if failure.outcome == "timeout" and failure.signal != getattr(
        signal, "SIGALRM", -1
    ):  # it may only be slow
        verb = "was stopped"
    elif symptoms.is_from_outside(failure):
        verb = "was killed"
    return f"{who} {verb}{f' in {failure.step.name}' if failure.step.target else where}"


def ending(case: Case) -> str:
    """Say how the user's command ended. The table of runs says that for an import order."""
    command = case.command or case.ranked_failures[0]
    if not command.record.is_command:
        return ""
    failure = command.failure
    detail = failure.summary.rstrip(".")
    place = ", probably called from ".join(map(os.path.basename, failure.site.native))
    text = f"It ended with {detail}."
    if failure.outcome != "error":
        text = f"It was {detail}{f', in {place}' if place else ''}."
    if case.command is None:
        return text
    happened = _command_headline(command)
    if symptoms.is_worker(command.record):  # a program's name keeps its spelling
        happened = happened[0].upper() + happened[1:]
    return (
        f"{happened}. {text} These imports also fail without the rest of the program, so the cause "
        "and the fixes were tested on the imports alone. --rerun tests them on the command itself."
    )


def proof(case: Case, cause: Cause) -> str:
    """Say what the experiments showed of a proven cause."""
    assert case.passing is not None
    what, others = "the command" if case.record.is_command else "the run", len(case.causes) - 1
    text = f"When {cause.hazard.undo.effect() if cause.hazard.undo else ''}, {what} passes."
    if others:
        text = (
            f"When this cause and {counted(others, 'other cause')} are undone, {what} passes. With "
            f"only this cause left in, {cause.failure.step.name} fails."
        )
    if cause.left_in.tally.passed:
        text += (
            f" The failure does not come every time: {what} failed {_count(cause.left_in.tally)} "
            f"with the cause, and {_count(case.passing.tally)} without it."
        )
    if case.passing.ignored and case.undone:
        later = listing(list(dict.fromkeys(each.step.name for each in case.undone.failures)))
        text += f" That does not count another failure, which {later} then still has."
    if cause.symbols:
        names = symbol_listing(sorted(cause.symbols), 4)
        count = len(cause.symbols)
        text += f" Redirecting just {count} of the references ({names}) causes the failure."
    return text


def doubts(case: Case, ranked: RankedFailure, *, can_test: bool) -> str:
    """Say what is still open about a suspect that was not proven."""
    sentences = []
    if rivals := len(ranked.suspects) - 1:
        sentences.append(
            f"The failing run has {counted(rivals, 'more hazard')} just as likely. Any of them can "
            "be the cause, and one can hide another."
        )
    if case.undone and any(hazard.undo for hazard in ranked.suspects):
        how = "the same way" if case.stays(ranked.failure) else "another way"
        sentences.append(f"When wheelguard tried to undo the hazard, the run failed in {how}.")
    is_settled = ranked.passes_elsewhere or any(each.signs.is_decisive for each in ranked.suspects)
    if case.record.is_command and not is_settled:
        sentences.append("No experiment has shown that this hazard is the cause.")
        sentences += ["--rerun tests that on the command itself."] * (
            can_test and not case.is_repeated
        )
    elif ranked.failure.step.kind == "script" and not is_settled:
        sentences.append("No run passed the script, so it may also have a fault of its own.")
    return " ".join([*sentences, *_rate(case)])


def unexplained(case: Case, ranked: RankedFailure, *, can_test: bool) -> str:
    """Say what is known of a failure that no hazard accounts for, and what would decide it."""
    record, failure = ranked.record, ranked.failure
    serious = [h for h in case.hazards.values() if h.is_serious and not h.for_publisher]
    suspects = [hazard.summary for hazard in serious]
    sentences = [symptoms.hint(failure), *_rate(case)]
    if case.is_flaky:
        sentences.append("The failure is flaky, so its cause is not known.")
        sentences += [_present(suspects)] * bool(suspects)
        sentences += ["If parallel runs share a file or a port, use --jobs 1."] * case.may_collide
    elif record.is_command and record.environment is None and not case.hazards:
        sentences.append("No Python process is known to have failed, so the cause is not known.")
    elif case.is_no_conflict(failure):
        sentences.append(
            "It fails in the same way with every hazard undone, so it is no conflict of a kind "
            "that wheelguard knows."
            if case.undone
            else "No other target is needed for the failure, so it is no conflict between them."
        )
    elif failure.missing is None:
        sentences += ["The cause is not known.", _next_step(case, ranked, suspects, can_test)]
    return " ".join(filter(None, sentences))


def how_to_keep_a_fix(case: Case) -> str:
    """Name the command that turns a verified fix into a wheel."""
    if not case.is_about_a_command:
        return "To make a fix last, run wheelguard fix --wheel-dir DIR with the same targets."
    targets = " ".join(shell_word(module) for module in case.job.order)
    return f"To make a fix last, run wheelguard fix {targets} --wheel-dir DIR."


def no_fix_is_verified(case: Case, *, pins_tried: int | None) -> str:
    """Say what else was tried, or could be. ``pins_tried`` is None without ``--try-pins``."""
    text = "No fix for users is verified."
    if pins_tried:
        return f"{text} {counted(pins_tried, 'nearby release')} did not help."
    if pins_tried is not None:
        return f"{text} No nearby release could be installed."
    if case.is_about_a_command:  # run has no such option
        return text
    return f"{text} --try-pins tries nearby releases."


def _next_step(case: Case, ranked: RankedFailure, suspects: Sequence[str], can_test: bool) -> str:
    if any(result.has_children for result in ranked.record.results or () if result.failure):
        return (
            "The failing step starts another program, which wheelguard check does not see into."
            + " wheelguard run watches every Python process." * (FACILITIES == "linux")
        )
    if suspects and case.undone:
        return f"{_present(suspects)} The run also failed when wheelguard tried to undo them."
    if suspects and can_test and not case.is_repeated:
        option = "Add --rerun" if ranked.record.is_command else "Leave out --no-diagnose"
        advice = f"Nothing in the failure points to them. {option} to test them."
        return f"{_present(suspects)} {advice}"
    if suspects:
        return _present(suspects)
    if ranked.passes_elsewhere:
        rest = "and undoing the differences proved no cause"
        is_searched = case.is_repeated and case.holder.trace_level == "symbols"
        rest = rest if is_searched else "but no rule accounts for the difference"
        return f"It passes with other imports, or with none, {rest}."
    if ranked.record.is_command:
        option = " --rerun also tests for causes that no rule foresees."
        advice = "No hazard was found in the process, so look at the program first."
        return advice + option * (can_test and not case.is_repeated and case.is_open_to_differences)
    return "It fails in every order that was run."


def _present(suspects: Sequence[str]) -> str:
    rest = f"; and {len(suspects) - 4} more" if suspects[4:] else ""
    return f"These hazards were present: {'; '.join(suspects[:4])}{rest}."


def _rate(case: Case) -> list[str]:
    tally = case.tally
    note = " The repeated runs got no input." * bool(case.record.is_command and case.is_flaky)
    return [f"With nothing changed, it failed {_count(tally)}.{note}"] if tally.passed else []


def _count(tally: Tally) -> str:
    return f"{tally.failed} of {counted(tally.runs, 'time')}"
