"""Run the fixes of an error, and give each its status."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from wheelguard.analysis import promises
from wheelguard.analysis.cases import Case
from wheelguard.analysis.experiments import Arm, Variant
from wheelguard.analysis.history import History
from wheelguard.analysis.mirror import CannotUndoError
from wheelguard.analysis.pins import Pins, PinSet
from wheelguard.analysis.reorder import order_fix, reordered
from wheelguard.execution.executor import RunOverrides
from wheelguard.execution.records import Failure, Job
from wheelguard.model import Apply, Fix
from wheelguard.rules import fix_snippets, process_settings, registry
from wheelguard.rules.linux.stdlib_copies import moved_by_fix
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.undo import Undo
from wheelguard.text.escapes import shell_word
from wheelguard.text.prose import listing


def _offered(fixes: Iterable[Fix]) -> list[str]:
    return [each for fix in fixes if fix.apply for each in fix.apply.requirements[:1]]


@dataclass(eq=False)
class FixVerifier:
    """The fixes of one error. ``fixes`` is kept current as the experiments go."""

    case: Case
    #: The failures that the error is about.
    own: Sequence[Failure]
    fixes: list[Fix]
    history: History
    test: promises.RandomizedTest
    pins_tried: list[str] = field(default_factory=list)

    def try_users(self) -> None:
        """Run the users' fixes that need nothing to be installed."""
        for at, fix in enumerate(self.fixes):
            if fix.apply and not fix.apply.requirements:
                self.fixes[at] = self._tried(fix, RunOverrides(fix.apply.env, fix.apply.prelude))
        # Dropping the flag from outside is the very change that the publisher is asked for.
        for ran in [each for each in self.fixes if each.kind == "load-local" and each.apply]:
            self.fixes[:] = [
                dataclasses.replace(each, status=ran.status) if each.kind == ran.kind else each
                for each in self.fixes
            ]

    def try_together(self, everyones: Sequence[Fix]) -> None:
        """With several causes no single fix may be enough, so run those of one kind together."""
        verified = {fix.kind for fix in self.fixes if fix.status == "verified"}
        kinds = {fix.kind for fix in self.fixes} - verified
        preloads = [fix.apply for fix in everyones if fix.apply and "LD_PRELOAD" in fix.apply.env]
        names = dict.fromkeys(apply.env["LD_PRELOAD"] for apply in preloads)
        if len(names) > 1 and "preload" in kinds:
            env = {"LD_PRELOAD": ":".join(names)}
            code = [f"export LD_PRELOAD={shell_word(env['LD_PRELOAD'])}"]
            advice = "preload the libraries of all the causes together"
            fix = Fix.of("preload", advice, code, apply=Apply(preloads[0].order, env))
            self.fixes.append(self._tried(fix, RunOverrides(env)))
        hazards = [cause.hazard for cause in self.case.causes]
        together = process_settings.restoring_all(hazards) if "environment" in kinds else None
        if together and together.apply:
            self.fixes.append(self._tried(together, RunOverrides(prelude=together.apply.prelude)))
        pairs = {cause.hazard.reorder: None for cause in self.case.causes if cause.hazard.reorder}
        if len(pairs) > 1 and "reorder" in kinds:
            order = functools.reduce(reordered, pairs, self.case.job.order)
            shown = tuple(name for name in order if any(name in pair for pair in pairs))
            self.fixes.append(self._tried(order_fix(shown, order), RunOverrides()))

    def try_pins(self, pins: Pins, names: Sequence[str]) -> None:
        """Find the nearest release of any party that passes, with whatever must move along."""
        if not any(fix.kind in ("pin", "rebuild") for fix in self.fixes):
            return
        for found in pins.nearby(names, _offered(self.fixes), self._advice):
            listed = listing(found.requirements, len(found.requirements))
            self.pins_tried.append(listed)
            apply = Apply(self.case.job.order, requirements=found.requirements)
            code = fix_snippets.constraint(*found.requirements)
            pin = Fix.of("pin", f"pin {listed}", code, apply=apply)
            pin = self._tried(pin, RunOverrides(stand_in=found.stand_in))
            if pin.status == "verified":
                if broken := pins.broken_requirements(found):
                    pin = pin.with_remark(f"but {listing(broken)}")
                self.fixes[:] = [*(fix for fix in self.fixes if fix.kind != "pin"), pin]
                return

    def _advice(self, pins: PinSet) -> list[str]:
        """Return requirements for what still fails with some pins, or fails only with them."""
        title = f"Tracing what fails with {listing(pins.requirements)}"
        variant = Variant(title, self.case.job, RunOverrides(stand_in=pins.stand_in))
        whole = self._whole(variant)
        trial = self.case.unchanged.runner.run(whole.variant if whole else variant, traced=True)
        # A target that the pins break has to move along, in the same direction.
        steps = ((record, failure.step) for record in trial for failure in record.failures)
        own = {failure.step.name for failure in self.case.unchanged.failures}
        broken = (
            r.targets.get(s.target or "") for r, s in steps if s.name in self.history.passed - own
        )
        return [f"{d.name}{pins.direction}{d.version}" for d in broken if d] or _offered(
            fix
            for record in trial
            if record.bindings and record.search
            for hazard in registry.find_hazards(record.shared(ProcessView.of))
            if any(failure.mentions(clue) for failure in record.failures for clue in hazard.clues)
            for fix in hazard.fixes
        )

    def try_patches(self, patches: Mapping[Fix, Undo]) -> None:
        """Run the publishers' fixes for which an edited copy can stand in for the rebuild."""
        for at, fix in enumerate(self.fixes):
            if not fix.apply and (undo := patches.get(fix)):
                variant = Variant.undoing(f"Trying on a copy: {fix.advice}", self.case.job, undo)
                with contextlib.suppress(CannotUndoError):
                    self.fixes[at] = self._judged(fix, variant, "tried on a patched copy")

    def _tried(self, fix: Fix, overrides: RunOverrides) -> Fix:
        assert fix.apply is not None
        case = self.case
        # A target that fails alone would end the run. The one that this error is about stays in.
        order = tuple(
            name
            for name in fix.apply.order
            if name in case.job.order or name not in self.history.broken
        )
        fix = dataclasses.replace(fix, apply=dataclasses.replace(fix.apply, order=order))
        steps = {step.name for step in case.job.probes}
        probes = (s for s in case.unchanged.runner.executor.job(order).probes if s.name in steps)
        return self._judged(
            fix, Variant(f"Trying: {fix.advice}", Job(order, (*probes,)), overrides)
        )

    def _judged(self, fix: Fix, variant: Variant, *remarks: str) -> Fix:
        """Run a fix with the same imports and probes that failed, and then with all the others."""
        case, arm = self.case, self.case.arm(variant)
        enough = promises.passes_needed(case.baseline or case.unchanged.tally, is_final=False)
        if promises.keeps_passing(arm, enough) and not (case.failing or case.is_rare):
            case.passes_test(self.test, [case.unchanged], arm)
        if case.baseline:
            promises.keeps_passing(arm, promises.passes_needed(case.baseline))
        harm = next(filter(None, map(self._harm, arm.failures)), None)
        if case.baseline and not arm.failures and (whole := self._whole(variant)):
            promises.keeps_passing(whole, 1)
            known = {f.key for record in self.history.records for f in record.failures}
            new = (f for f in whole.failures if f.key not in known - {own.key for own in self.own})
            harm = next(filter(None, map(self._harm, new)), None)
            if fix.apply and not whole.failures:
                apply = dataclasses.replace(fix.apply, order=whole.variant.job.order)
                fix = dataclasses.replace(fix, apply=apply)

        status = promises.fix_status(arm.tally, case.baseline, does_harm=bool(harm))
        if harm:
            remarks += (harm,)
        elif arm.failures:
            remarks += (f"with it, {arm.failures[0].step.name} fails in another way",)
        elif status != "verified":
            remarks += ("it passed, but that may be chance",)
        elif case.unchanged.tally.passed:
            remarks += (f"passed {arm.tally.passed} of {arm.tally.runs} runs",)
        if status == "verified" and fix.kind == "reorder":
            same = (each for each in self.history.records if each.order == variant.job.order)
            moved = (moved_by_fix(case.holder, each) for each in same)
            remarks += tuple(f"but {each}" for each in filter(None, moved))[:1]
        fix = dataclasses.replace(fix, status=status)
        return fix.with_remark("; ".join(remarks)) if remarks else fix

    def _whole(self, variant: Variant) -> Arm | None:
        """Return the variant with every target and every probe, unless it has those already."""
        order = tuple(dict.fromkeys([*variant.job.order, *self.history.healthy]))
        job = self.case.unchanged.runner.executor.job(order)
        return self.case.arm(dataclasses.replace(variant, job=job)) if job != variant.job else None

    def _harm(self, failure: Failure) -> str | None:
        """Say what a failure means for a fix. None if it comes from another cause."""
        name = failure.step.name
        if any(failure.key == each.key for each in self.own):
            return f"{name} still fails"
        # A step that had failed cannot be broken, whether for this cause or for another.
        arms = (self.case.unchanged, *self.case.failing, *filter(None, [self.case.undone]))
        had_failed = any(name == each.step.name for arm in arms for each in arm.failures)
        return f"it breaks {name}" if name in self.history.passed and not had_failed else None
