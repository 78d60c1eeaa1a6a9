"""Decide whether the place or the message of a failure points to a hazard."""

from __future__ import annotations

import re
from collections.abc import Iterable

from wheelguard.analysis import symptoms
from wheelguard.environment.distribution import STANDARD_LIBRARY, Dist, Owner
from wheelguard.execution.records import Failure, ObservedRecord, mentions
from wheelguard.rules.hazard import Hazard, Risk

#: Exceptions that Python code raises all the time, without any help from the loader.
_ORDINARY_EXCEPTIONS = frozenset(
    {
        "ArithmeticError",
        "FileNotFoundError",
        "LookupError",
        "MemoryError",
        "NameError",
        "PermissionError",
        "SyntaxError",
        "TypeError",
    }
)
#: Python, the loader and the C and C++ runtimes. They can crash on memory that any code corrupted.
_SHARED_RUNTIME = re.compile(r"(.*/)?((lib)?python|lib(c|stdc\+\+|pthread)[.-]|ld-)[^/]*")


class FailureLinks:
    """The ways in which one failure can point to the hazards of one process."""

    def __init__(self, failure: Failure, record: ObservedRecord, *, message: str) -> None:
        """``message`` is the part of the failure's text in which a hazard's name counts."""
        self._failure = failure
        self._site = failure.site
        self._record = record
        self._message = message

    def is_named(self, hazard: Hazard) -> bool:
        """Say whether an error message, or the file of a crash, names the hazard."""
        return _has_clue(self._message, hazard)

    def is_exercised(self, hazard: Hazard) -> bool:
        """Say whether the probe that failed goes through the hazard's library."""
        step = self._failure.step
        if step.sample is None or step.sample.format not in hazard.signs.formats:
            return False
        if not step.target:
            # The probe that belongs to no target is the standard library's.
            return hazard.signs.through_stdlib
        return step.target in hazard.signs.affects

    def is_called(self, hazard: Hazard) -> bool:
        """Say whether the native call that was running belongs to an affected package."""
        return self._affects_any(hazard, self._site.called)

    def is_used(self, hazard: Hazard) -> bool:
        """Say whether the failing statement uses a value that an affected package returned."""
        return self._affects_any(hazard, self._site.used)

    def is_party_running(self, hazard: Hazard) -> bool:
        """Say whether native code of any party to the hazard was running."""
        running = [*self._site.called, *self._site.native.values()]
        return any(owner.name in hazard.distributions for owner in running)

    def is_direct(self, hazard: Hazard) -> bool:
        """Say whether the failure states the hazard, or happened in native code that it affects."""
        if hazard.for_publisher or hazard.signs.is_decisive or hazard.signs.is_stated:
            return self._is_stated(hazard)
        if not self._can_cause_outcome(hazard):
            return False
        # An import or a built-in probe says whose code runs. A script can run anyone's code.
        if self._failure.step.kind != "script":
            return self._explains_step(hazard)
        if self._failure.outcome == "crash":
            return self._explains_script_crash(hazard)
        return self._explains_script_error(hazard)

    def is_indirect(self, hazard: Hazard) -> bool:
        """Say whether the failure uses a result of the affected code, or hangs in that code."""
        if not hazard.is_serious:
            return False
        if hazard.signs.is_stated:
            # Only a message can point to this kind of hazard, and that is a direct link.
            return False
        if self._failure.step.kind != "script" and not self._record.is_command:
            # None of the user's own code was running.
            return False
        if not self._can_cause_outcome(hazard):
            return False

        outcome = symptoms.outcome(self._failure)
        if outcome == "timeout":
            return self._explains_hang(hazard)
        if outcome == "wrong-result":
            return self._explains_wrong_result(hazard)
        if outcome == "error":
            # A program can raise for many reasons, so the value alone is too weak a link.
            return self.is_used(hazard) and self.is_named(hazard)
        return False

    def _is_stated(self, hazard: Hazard) -> bool:
        failure = self._failure
        if failure.step.name in hazard.signs.failed_steps:
            return True
        if failure.classes and failure.step.kind == "script":
            # An earlier message that a program survived is not the cause of its exception.
            return _has_clue(f"{failure.detail}\n{failure.causes}", hazard)
        return _has_clue(failure.text, hazard)

    def _can_cause_outcome(self, hazard: Hazard) -> bool:
        outcomes = hazard.signs.outcomes
        return not outcomes or symptoms.outcome(self._failure) in outcomes

    def _explains_step(self, hazard: Hazard) -> bool:
        """Judge the failure of an import, of a probe, or of the interpreter's start or exit."""
        failure = self._failure
        if self.is_named(hazard) or self.is_exercised(hazard):
            return True
        if failure.outcome == "crash" and hazard.is_serious:
            # Python code does not crash, so native code is at fault.
            return True

        # Nothing points to the hazard, so only a high risk can make it a suspect.
        if hazard.risk is not Risk.LIKELY:
            return False
        if not _ORDINARY_EXCEPTIONS.isdisjoint(failure.classes):
            return False
        if self._record.is_command and failure.classes:
            # A command has no passing run to compare with, so a native call must have raised.
            return bool(self._site.called)
        return True

    def _explains_script_error(self, hazard: Hazard) -> bool:
        """Judge a failure of the user's own code that is no crash."""
        if not hazard.is_serious:
            return False
        if self._failure.classes:
            return self._is_in_affected_call(hazard)
        if self._failure.outcome == "error":
            # A bare exit status has no stack. Only the output can point to a hazard.
            return self.is_named(hazard)
        return False

    def _explains_script_crash(self, hazard: Hazard) -> bool:
        """Judge a crash under the user's own code. Its native file outweighs its line of Python."""
        is_named = self.is_named(hazard)
        if not hazard.is_serious and not is_named:
            return False

        if self._site.native:
            # After a crash in the C library, the last file is the one that called the C library.
            file, owner = list(self._site.native.items())[-1]
            if isinstance(owner, Dist):
                return self._explains_crash_in(owner, hazard)
            if is_named:
                return True
            if owner is STANDARD_LIBRARY and not _SHARED_RUNTIME.fullmatch(file):
                # A module of the standard library crashed, and nothing ties it to the hazard.
                return False

        if not self._failure.frames:
            # Without a Python stack, nothing speaks against the hazard.
            return True
        return self._is_in_affected_call(hazard)

    def _explains_crash_in(self, dist: Dist, hazard: Hazard) -> bool:
        if dist.name in self._affected(hazard):
            return True
        if dist.name not in hazard.distributions:
            return False
        # The other party's file counts, unless the call came from a package that is not at risk.
        return not self._site.called or self._is_in_affected_call(hazard)

    def _explains_hang(self, hazard: Hazard) -> bool:
        if hazard.signs.formats:
            # A job that is only slow spends its time in decoders too.
            return False
        files = " ".join(self._site.native)
        for name in (hazard.library, *hazard.signs.clues):
            if name and mentions(files, name):
                return True
        return hazard.risk is Risk.LIKELY and self.is_called(hazard)

    def _explains_wrong_result(self, hazard: Hazard) -> bool:
        if self.is_used(hazard):
            return True
        # A changed floating-point mode spoils tiny numbers in any code, not just in one package.
        return bool(hazard.signs.outcomes) and self._site.has_tiny_floats

    def _is_in_affected_call(self, hazard: Hazard) -> bool:
        """Say whether a package at risk was called, or a module of the standard library at risk."""
        if self.is_called(hazard):
            return True
        if hazard.signs.through_stdlib and STANDARD_LIBRARY in self._site.called:
            # The site does not tell which module was called, so the message must name the library.
            return self.is_named(hazard)
        return False

    def _affects_any(self, hazard: Hazard, owners: Iterable[Owner]) -> bool:
        affected = self._affected(hazard)
        return any(owner.name in affected for owner in owners)

    def _affected(self, hazard: Hazard) -> set[str]:
        """Name the distributions whose code a hazard puts at risk."""
        names = set()
        for target in hazard.signs.affects:
            if dist := self._record.targets.get(target):
                names.add(dist.name)
        if not names and hazard.distributions:
            names.add(hazard.distributions[-1])
        return names


def _has_clue(text: str, hazard: Hazard) -> bool:
    return any(mentions(text, clue) for clue in hazard.signs.clues)
