"""Put a failure, and what the experiments showed about it, into words."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from wheelguard.analysis import symptoms
from wheelguard.analysis.cases import Case, Cause
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.analysis.statistics import Tally
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import CommandRecord, Failure
from wheelguard.host.facilities import FACILITIES
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.names import symbol_listing
from wheelguard.text.prose import counted, listing

NO_FIX_IS_VERIFIED = "No fix for users is verified."
_VERBS = {
    "error": "fails",
    "crash": "crashes",
    "timeout": "hangs",
    "wrong-result": "gives a wrong result",
}
_ROLE_PREFIXES = {"main": "", "worker": "a worker of ", "kernel": "the kernel of "}
_MOST_SYMBOLS_SHOWN = 4
_MOST_HAZARDS_SHOWN = 4


def headline(
    ranked: RankedFailure, hazard: Hazard | None = None, *, is_proven: bool = False
) -> str:
    """Say in one line what failed, and where or when."""
    if hazard and hazard.signs.lacking and not ranked.record.is_command:
        # The imports before the step have no part in it.
        return f"{_failed_step(ranked.failure)}: {hazard.summary}"
    if not ranked.record.is_command:
        what = _order_headline(ranked, hazard)
        if hazard and hazard.signs.doubt and not is_proven:
            return f"{what}, and the cause may be that {hazard.summary}"
        return what

    what = _command_headline(ranked)
    if hazard is None:
        return what
    if ranked.is_indirect and not is_proven:
        return f"{what}, and the cause may be that {hazard.summary}"
    return f"{what}: {hazard.summary}"


def _order_headline(ranked: RankedFailure, hazard: Hazard | None) -> str:
    step = ranked.failure.step
    order = ranked.record.order
    if step.kind == "start":
        return f"the interpreter {_VERBS[ranked.failure.outcome]} before the first import"

    what = _failed_step(ranked.failure)
    if len(order) == 1:
        return f"{what} on its own" if step.target else f"{what} after import {order[0]}"

    if hazard and hazard.reorder and ranked.passes_elsewhere:
        should_be_first, came_first = hazard.reorder
        if should_be_first in order and came_first in order:
            when = "first" if should_be_first == step.target else f"before {should_be_first}"
            return f"{what} when {came_first} is imported {when}"

    if step.kind != "import":
        return f"{what} after import {', '.join(order)}"
    assert step.target is not None
    earlier = order[: order.index(step.target)]
    return f"{what} after {listing(earlier)}" if earlier else what


def _failed_step(failure: Failure) -> str:
    """Say which step of an import order failed, and in what way."""
    step = failure.step
    verb = _VERBS[failure.outcome]
    if step.kind == "exit":
        return f"Python {verb} at exit"
    if step.sample is None:
        return f"{step.name} {verb}"
    if step.target is None:
        return f"the standard library's {step.sample.format} {verb}"

    sample = step.sample.name if step.sample.is_users else step.sample.format.upper()
    if failure.outcome == "error":
        text = f"{step.target} cannot decode {sample}"
    else:
        text = f"{step.target} {verb} on {sample}"
    if step.forks:
        text += " in a forked worker"
    return text


def _command_headline(ranked: RankedFailure) -> str:
    assert isinstance(ranked.record, CommandRecord)
    role = ranked.record.role
    who = _ROLE_PREFIXES[role.kind] + role.program

    failure = ranked.failure
    if symptoms.was_stopped(failure):
        # The process may only be slow, so "hangs" would claim too much.
        verb = "was stopped"
    elif symptoms.is_from_outside(failure):
        verb = "was killed"
    else:
        verb = _VERBS[failure.outcome]

    if failure.step.target:
        return f"{who} {verb} in {failure.step.name}"
    if failure.site.location:
        return f"{who} {verb} at {failure.site.location}"
    return f"{who} {verb}"


def ending(case: Case) -> str:
    """Say how the user's command ended. Empty for an import order, which has a table of runs."""
    command = case.command or case.ranked_failures[0]
    if not command.record.is_command:
        return ""
    how = _how_it_ended(command.failure)
    if case.command is None:
        return how

    # The finding's headline is about the import order, so the command's failure is named here.
    what = _command_headline(command)
    if symptoms.is_worker(command.record):
        # Any other headline starts with a program's name, which keeps its spelling.
        what = what[0].upper() + what[1:]
    return (
        f"{what}. {how} These imports also fail without the rest of the program, so the cause "
        "and the fixes were tested on the imports alone. --rerun tests them on the command itself."
    )


def _how_it_ended(failure: Failure) -> str:
    detail = failure.summary.rstrip(".")
    if failure.outcome == "error":
        return f"It ended with {detail}."
    file_names = [os.path.basename(file) for file in failure.site.native]
    if file_names:
        return f"It was {detail}, in {', probably called from '.join(file_names)}."
    return f"It was {detail}."


def proof(case: Case, cause: Cause) -> str:
    """Say what the experiments showed about a proven cause."""
    assert case.passing is not None
    what = "the command" if case.record.is_command else "the run"
    sentences = []

    if len(case.causes) > 1:
        others = counted(len(case.causes) - 1, "other cause")
        sentences.append(f"When this cause and {others} are undone, {what} passes.")
        sentences.append(f"With only this cause left in, {cause.failure.step.name} fails.")
    else:
        effect = cause.hazard.undo.effect() if cause.hazard.undo else ""
        sentences.append(f"When {effect}, {what} passes.")

    if cause.left_in.tally.passed:
        with_cause = _times_failed(cause.left_in.tally)
        without_cause = _times_failed(case.passing.tally)
        sentences.append(
            f"The failure does not come every time: {what} failed {with_cause} with the cause, "
            f"and {without_cause} without it."
        )
    if case.ignored and case.undone:
        step_names = dict.fromkeys(failure.step.name for failure in case.undone.failures)
        steps = listing(list(step_names))
        sentences.append(f"That does not count another failure, which {steps} then still has.")
    if cause.symbols:
        names = symbol_listing(sorted(cause.symbols), _MOST_SYMBOLS_SHOWN)
        count = len(cause.symbols)
        sentences.append(
            f"Redirecting just {count} of the references ({names}) causes the failure."
        )
    return _paragraph(sentences)


def doubts(case: Case, ranked: RankedFailure, *, can_test: bool) -> str:
    """Say what is still open about a suspect that was not proven."""
    sentences = []
    if len(ranked.suspects) > 1:
        rivals = counted(len(ranked.suspects) - 1, "more hazard")
        sentences.append(
            f"The failing run has {rivals} just as likely. Any of them can be the cause, and one "
            "can hide another."
        )
    if case.undone and any(hazard.undo for hazard in ranked.suspects):
        how = "the same way" if case.stays(ranked.failure) else "another way"
        sentences.append(f"When wheelguard tried to undo the hazard, the run failed in {how}.")

    is_decisive = any(hazard.signs.is_decisive for hazard in ranked.suspects)
    own_doubts = [hazard.signs.doubt for hazard in ranked.suspects if hazard.signs.doubt]
    if own_doubts:
        sentences.append(own_doubts[0])
    elif not ranked.passes_elsewhere and not is_decisive:
        # Neither another run nor the message shows that the imports are at fault.
        if case.record.is_command:
            sentences.append("No experiment has shown that this hazard is the cause.")
            if can_test and not case.is_repeated:
                sentences.append("--rerun tests that on the command itself.")
        elif ranked.failure.step.kind == "script":
            sentences.append("No run passed the script, so it may also have a fault of its own.")

    sentences.append(_failure_rate(case))
    return _paragraph(sentences)


def unexplained(case: Case, ranked: RankedFailure, *, can_test: bool) -> str:
    """Say what is known about a failure that no hazard accounts for, and what would decide it."""
    record = ranked.record
    failure = ranked.failure
    sentences = [symptoms.hint(failure), _failure_rate(case)]

    if case.is_flaky:
        sentences.append("The failure is flaky, so its cause is not known.")
        if hazards := _serious_hazards(case):
            sentences.append(_present_hazards(hazards))
        if case.may_collide:
            sentences.append("If parallel runs share a file or a port, use --jobs 1.")
    elif record.is_command and record.environment is None and not case.hazards:
        sentences.append("No Python process is known to have failed, so the cause is not known.")
    elif case.is_no_conflict(failure):
        sentences.append(_why_no_conflict(case, failure))
    elif failure.missing is None:  # for a missing module, the hint has said everything
        sentences.append("The cause is not known.")
        sentences.append(_next_step(case, ranked, can_test=can_test))
    return _paragraph(sentences)


def _why_no_conflict(case: Case, failure: Failure) -> str:
    site = failure.site
    target = case.record.targets.get(failure.step.target or "")
    owners = [target, *site.called, *site.used, *site.native.values()]
    if any(isinstance(owner, Dist) and owner.requires for owner in owners):
        experiment = "No other target is needed for the failure"
        if case.undone:
            experiment = "It fails in the same way with every hazard undone"
        return (
            f"{experiment}. The cause is not known: a package that fails alone may not fit the "
            "installed releases of its dependencies."
        )
    if case.undone:
        return (
            "It fails in the same way with every hazard undone, so it is no conflict of a kind "
            "that wheelguard knows."
        )
    return "No other target is needed for the failure, so it is no conflict between them."


def _next_step(case: Case, ranked: RankedFailure, *, can_test: bool) -> str:
    """Say where to look next for the cause of an unexplained failure."""
    if any(result.failure and result.has_children for result in ranked.record.results):
        text = "The failing step starts another program, which wheelguard check does not see into."
        if FACILITIES == "linux":
            text += " wheelguard run watches every Python process."
        return text

    could_be_tested = can_test and not case.is_repeated
    if hazards := _serious_hazards(case):
        text = _present_hazards(hazards)
        if case.undone:
            text += " The run also failed when wheelguard tried to undo them."
        elif could_be_tested:
            option = "Add --rerun" if ranked.record.is_command else "Leave out --no-diagnose"
            text += f" Nothing in the failure points to them. {option} to test them."
        return text

    if ranked.passes_elsewhere:
        text = "It passes with other imports, or with none"
        # The search for differences needs a trace of each symbol.
        if case.is_repeated and case.holder.trace_level == "symbols":
            return f"{text}, and undoing the differences proved no cause."
        return f"{text}, but no rule accounts for the difference."

    if ranked.record.is_command:
        text = "No hazard was found in the process, so look at the program first."
        if could_be_tested and case.is_open_to_differences:
            text += " --rerun also tests for causes that no rule foresees."
        return text
    return "It fails in every order that was run."


def no_release_helped(count: int, *, is_done: bool) -> str:
    """Say what ``--try-pins`` has tried in vain. ``is_done`` is False if the search did not end."""
    if count:
        text = f"{NO_FIX_IS_VERIFIED} {counted(count, 'other release')} did not help."
        return text if is_done else f"{text} A larger --budget tries more."
    if is_done:
        return f"{NO_FIX_IS_VERIFIED} No other release could be installed."
    return f"{NO_FIX_IS_VERIFIED} No other release was tried."


def _serious_hazards(case: Case) -> list[Hazard]:
    hazards = case.hazards.values()
    return [hazard for hazard in hazards if hazard.is_serious and not hazard.for_publisher]


def _present_hazards(hazards: Sequence[Hazard]) -> str:
    items = [hazard.summary for hazard in hazards[:_MOST_HAZARDS_SHOWN]]
    if len(hazards) > _MOST_HAZARDS_SHOWN:
        items.append(f"and {len(hazards) - _MOST_HAZARDS_SHOWN} more")
    return f"These hazards were present: {'; '.join(items)}."


def _failure_rate(case: Case) -> str:
    """Say how often the unchanged job failed. Empty unless the job has also passed."""
    if not case.tally.passed:
        return ""
    text = f"With nothing changed, it failed {_times_failed(case.tally)}."
    if case.record.is_command and case.is_flaky:
        text += " The repeated runs got no input."
    return text


def _times_failed(tally: Tally) -> str:
    return f"{tally.failed} of {counted(tally.runs, 'time')}"


def _paragraph(sentences: Iterable[str]) -> str:
    return " ".join(sentence for sentence in sentences if sentence)
