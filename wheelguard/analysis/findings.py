"""Turn hazards and blames into findings. This is the one place that sets a severity."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass

from wheelguard.analysis import messages, promises
from wheelguard.analysis.blame import Blame
from wheelguard.analysis.cases import Case
from wheelguard.analysis.fix_verifier import FixVerifier
from wheelguard.analysis.reorder import reorder_fix
from wheelguard.execution.records import Order
from wheelguard.host.facilities import FACILITIES
from wheelguard.model import BINDING_RULES, Evidence, Finding, Fix, Severity
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.text.escapes import shell_word
from wheelguard.text.prose import counted, listing

_STATUSES = ("verified", "untested", "failed")
_LEAST_INVASIVE_FIRST = (
    "reorder",
    "load-local",
    "environment",
    "deepbind",
    "preload",
    "pin",
    "uninstall",
    "repair",
    "rebuild",
)


@dataclass(frozen=True)
class Audience:
    """Whom a report is for, as far as that decides a severity."""

    #: The distributions that the user named, and those of them that the user may publish.
    named: Container[str] = ()
    published: Container[str] = ()
    #: Says whether a conflict between these distributions is someone else's concern.
    is_foreign: Callable[[Sequence[str]], bool] = lambda names: False
    #: The user's command succeeded, so the program has coped with whatever failed in it.
    has_coped: bool = False
    #: The modules that nobody named, and whose own package goes on if their import fails.
    optional: Container[str] = ()
    #: The distributions that were added because they are known to load libraries globally, and
    #: the distributions whose publishers the report is for.
    global_loaders: Container[str] = ()
    publishers: Container[str] = ()


@dataclass(frozen=True)
class Sighting:
    """A hazard, and the imports that bring it about."""

    hazard: Hazard
    order: Order = ()
    #: A real process had it. It is an error only if a failure is put down to it.
    is_observed: bool = False
    #: The imports alone load the files, and no later call is needed.
    is_reached: bool = True
    #: The files were really loaded, but only the loader's model says how they were bound.
    is_modelled: bool = False

    @property
    def is_from_files(self) -> bool:
        """Whether it was read from a distribution's files, apart from any process."""
        return not self.order


def severity(audience: Audience, parties: Sequence[str], subject: Sighting | Case) -> Severity:
    """Decide a severity: that of a failure, or else that of a hazard that no failure confirms."""
    if isinstance(subject, Case):
        if audience.is_foreign(parties):
            return "note"
        # Parallel runs can fail of each other's files, ports and locks, and then pass alone.
        is_collision = subject.may_collide and subject.is_flaky
        failures = (each.failure for each in subject.suspicions)
        is_optional = all(
            each.outcome == "error" and each.step.target in audience.optional for each in failures
        )
        return "warning" if audience.has_coped or is_collision or is_optional else "error"
    hazard = subject.hazard
    concerned = audience.published if subject.is_from_files else audience.named
    if hazard.for_publisher and hazard.distributions[0] not in concerned:
        return "note"
    is_certain = subject.is_reached and not (subject.is_observed or hazard.is_opaque)
    if hazard.risk is Risk.LIKELY and is_certain:
        return "error"
    # The runs passed, and the publisher could do nothing about a failure either.
    if hazard.risk < Risk.LIKELY and _not_the_publishers(hazard, hazard.fixes, audience):
        return "note"
    return "warning" if hazard.is_serious else "note"


def hazard_finding(sightings: Sequence[Sighting], audience: Audience) -> Finding:
    """Make the finding for a hazard that no failure is put down to."""

    def weight(each: Sighting) -> tuple[bool, bool, Risk, bool, bool, int]:
        hazard, level = each.hazard, severity(audience, (), each)
        about = hazard.risk, each.is_reached, not hazard.is_mild, len(hazard.distributions)
        return level == "error", level == "warning", *about

    worst = max(sightings, key=weight)
    hazard, level = worst.hazard, severity(audience, (), worst)
    headline, explanation = hazard.summary, hazard.explanation
    alike = [
        each for each in sightings if worst.is_observed or weight(each)[:2] == weight(worst)[:2]
    ]
    if not worst.is_observed:
        parties = (name for each in (worst, *alike) for name in each.hazard.distributions)
        hazard = dataclasses.replace(hazard, distributions=tuple(dict.fromkeys(parties)))
        headline += f" when {hazard.reorder[1]} is imported first" if hazard.reorder else ""
    fixes = list(hazard.fixes)
    if at_risk := list(dict.fromkeys(name for each in alike for name in each.hazard.at_risk)):
        explanation += f" That puts {listing(at_risk)} at risk."
    if not worst.is_reached:
        explanation += " This needs code that a plain import does not seem to run."
        fixes = [fix for fix in fixes if not (fix.apply and fix.apply.prelude)]
    # Advice to swap two imports is no use when the other order has the same hazard.
    if hazard.reorder and all(each.hazard.reorder != hazard.reorder[::-1] for each in alike):
        fixes[:0] = filter(None, [reorder_fix(hazard.reorder, worst.order, ())])
    is_predicted = worst.is_from_files or worst.is_modelled
    evidence = promises.evidence(is_observed=worst.is_observed and not is_predicted)
    orders = [each.order for each in alike if each.order]
    return _finding(hazard, level, evidence, [headline, explanation], orders, fixes)


def proposed_fixes(blame: Blame, passed: Sequence[Order]) -> list[Fix]:
    """List an error's fixes before any is tried. ``passed`` are the orders that did not fail."""
    hazard, case = blame.hazard, blame.case
    pair = hazard.reorder if hazard else None
    # A command's job has only the modules that were suspected before the experiments.
    order = tuple(name for name in case.holder.order if name in (*case.job.order, *(pair or ())))
    reorder = reorder_fix(pair, order if case.record.process else case.job.order, passed)
    # With no rule to advise one, another order is worth a try only if the step can pass at all.
    is_worth_trying = pair or blame.suspicion.passes_elsewhere or case.record.process
    is_offered = reorder and is_worth_trying and not case.is_flaky
    return [*([reorder] if reorder and is_offered else []), *(hazard.fixes if hazard else ())]


def failure_finding(
    group: Sequence[Blame], fixes: Sequence[Fix], audience: Audience, closing: str
) -> Finding:
    """Make the finding for some failures with one cause. ``closing`` ends its message."""
    blame, *_ = group
    case, suspicion, hazard, command = blame.case, blame.suspicion, blame.hazard, blame.case.command
    failed = filter(None, [command, *(each.suspicion for each in group)])
    orders = [each.record.order for each in failed]
    if not (hazard and hazard.reorder):  # an order that no rule advises is shown only if it works
        fixes = [fix for fix in fixes if fix.kind != "reorder" or fix.status == "verified"]
    if hazard is None:
        return _unexplained(blame, orders, fixes, audience)

    # A proof on the imports alone holds for the user's command only if both fail alike.
    is_proven = blame.cause is not None and (command is None or case.is_same_failure)
    shown = command if command and not case.is_same_failure else suspicion
    paragraphs = [
        messages.headline(shown, hazard, is_proven=is_proven),
        messages.ending(case),
        hazard.explanation if shown.record.process else f"{_sentence(hazard)} {hazard.explanation}",
        messages.proof(case, blame.cause)
        if blame.cause
        else messages.doubts(case, suspicion, can_test=not audience.has_coped),
        closing,
    ]
    if command and hazard.is_admitted and not shown.record.process:  # the cause comes first
        paragraphs[1:3] = paragraphs[2], paragraphs[1]
    if blame.cause and blame.cause.symbols:
        hazard = dataclasses.replace(hazard, symbols=tuple(sorted(blame.cause.symbols)))
    if hazard.subjects or hazard.is_admitted:  # such a hazard does not always know whom it hurts
        hazard = dataclasses.replace(hazard, distributions=_parties(hazard, group))
    level = severity(audience, hazard.distributions, case)
    if level == "error" and (reason := _not_the_publishers(hazard, fixes, audience)):
        level = "warning"
        paragraphs.insert(-1, reason)
    evidence = promises.evidence(is_observed=True, is_proven=is_proven)
    finding = _finding(hazard, level, evidence, paragraphs, orders, fixes)
    return dataclasses.replace(finding, reproduction=case.reproduction)


def _not_the_publishers(hazard: Hazard, fixes: Sequence[Fix], audience: Audience) -> str | None:
    """Explain why a known global loader has to fix a failure. None if the publisher can fix it.

    The publisher can if there is a static copy to hide, unless hiding it failed in an experiment.
    """
    loader = hazard.source[1] if hazard.source[:1] == ("global-load",) else None
    if loader is None or loader not in audience.global_loaders:
        return None
    hiding = tuple(fix.advice for fix in hazard.patches)
    own = [
        f for f in fixes if f.distribution in audience.publishers and f.advice.startswith(hiding)
    ]
    if any(fix.status != "failed" for fix in own):
        return None
    reason = "hiding your static copy did not help" if own else "you have no static copy to hide"
    return (
        f"This is a warning because {loader} has to fix it: it makes the global load, and {reason}."
    )


def _sentence(hazard: Hazard) -> str:
    """Make a sentence of the summary. The name of a package or a file keeps its case."""
    is_word = hazard.summary.partition(" ")[0] in ("the", "two", "importing", "static")
    return f"{hazard.summary[0].upper() if is_word else hazard.summary[0]}{hazard.summary[1:]}."


def _parties(hazard: Hazard, group: Sequence[Blame]) -> tuple[str, ...]:
    """Name a hazard's parties and the packages that failed, but none that was only at risk."""
    failures = [(blame.suspicion.record, blame.suspicion.failure) for blame in group]
    targets = filter(None, (each.targets.get(f.step.target or "") for each, f in failures))
    victims = [dist.name for dist in targets]
    sites = (failure.site for _, failure in failures)
    running = {o.name for site in sites for o in (*site.called, *site.used, *site.native.values())}
    spared = set(hazard.at_risk) - running - set(victims)
    if not victims and spared == set(hazard.at_risk):  # the failure does not tell whose it is
        spared = set()
    return tuple(dict.fromkeys(n for n in (*hazard.distributions, *victims) if n not in spared))


def _unexplained(
    blame: Blame, orders: Sequence[Order], fixes: Sequence[Fix], audience: Audience
) -> Finding:
    case, suspicion = blame.case, blame.suspicion
    record, site = suspicion.record, (case.command or suspicion).failure.site
    owners = [record.targets[name] for name in blame.modules]
    if record.process:
        involved = {*site.native.values()} or site.called | site.used
        owners = [each for each in record.targets.values() if each in involved]
    parties = tuple(dict.fromkeys(owner.name for owner in owners if owner))
    known = messages.unexplained(case, suspicion, can_test=not audience.has_coped)
    text = f"{messages.ending(case)} {known}".strip()
    return Finding(
        blame.id,
        "unexplained-failure",
        severity(audience, parties, case),
        promises.evidence(is_observed=True),
        f"{messages.headline(suspicion)}\n{text}",
        parties,
        location=site.location if case.command or record.process else None,
        orders=tuple(dict.fromkeys(orders)),
        fixes=tuple(fixes),
        reproduction=case.reproduction,
        cause=blame.id,
    )


def tried_fixes(blame: Blame, verifier: FixVerifier, *, tries_pins: bool) -> tuple[list[Fix], str]:
    """Sort the fixes that were run, and say what to do next."""
    fixes, hazard, closing = list(verifier.fixes), blame.hazard, ""
    if hazard and not any(each.audience == "user" and each.status == "verified" for each in fixes):
        closing = "No fix for users is verified."
        if verifier.pins_tried:
            closing += f" {counted(len(verifier.pins_tried), 'nearby release')} did not help."
        elif tries_pins:
            closing += " No nearby release could be installed."
        elif not (blame.case.command or blame.case.record.process):
            closing += " --try-pins tries nearby releases."
        # Private names help where the loader mixed up a wheel's copy of a library with another.
        owners = [copy.distribution for copy in hazard.copies if copy.distribution]
        can_repair = FACILITIES == "linux" and hazard.rule in BINDING_RULES
        if can_repair and owners and not blame.case.undone:
            advice = f"give {owners[0]}'s libraries private names"
            name = shell_word(owners[0])
            fixes.append(Fix.of("repair", advice, [f"wheelguard repair {name} --wheel-dir DIR"]))
    elif any(each.audience == "user" and each.status == "verified" for each in fixes):
        closing = "To make a fix last, run wheelguard fix --wheel-dir DIR with the same targets."
        if blame.case.command or blame.case.record.process:
            targets = " ".join(map(shell_word, blame.case.job.order))
            closing = f"To make a fix last, run wheelguard fix {targets} --wheel-dir DIR."

    def key(fix: Fix) -> tuple[bool, int, int]:
        ranks = _STATUSES.index(fix.status), _LEAST_INVASIVE_FIRST.index(fix.kind)
        return fix.audience != "user", *ranks

    return sorted(fixes, key=key), closing


def _finding(
    hazard: Hazard,
    level: Severity,
    evidence: Evidence,
    paragraphs: Iterable[str],
    orders: Iterable[Order],
    fixes: Iterable[Fix],
) -> Finding:
    return Finding(
        id=hazard.id,
        rule=hazard.rule,
        severity=level,
        evidence=evidence,
        message="\n".join(filter(None, paragraphs)),
        distributions=hazard.distributions,
        library=hazard.library,
        symbols=hazard.symbols,
        copies=hazard.copies,
        location=hazard.location,
        orders=tuple(dict.fromkeys(orders)),
        fixes=tuple(fixes),
        cause=hazard.cause,
    )
