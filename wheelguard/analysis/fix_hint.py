"""Spell out the ``fix`` or ``check --try-pins`` command that finds the error of a report again."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import Pin, Reinstall
from wheelguard.actions.process import ChangeStartMethod
from wheelguard.actions.system import InstallSystemPackage
from wheelguard.analysis.cases import Case
from wheelguard.analysis.release_suspects import failing_code
from wheelguard.model import CODE_INDENT
from wheelguard.text.escapes import shell_word
from wheelguard.text.shells import host_command

_PROBE_FILE = "wheelguard_probe.py"
#: The options of Python whose value is the next word.
_OPTIONS_WITH_A_VALUE = ("-W", "-X", "--check-hash-based-pycs")


@dataclass(frozen=True)
class FixHint:
    """What ``fix`` has to be told in order to repeat a ``check`` or a ``run``."""

    #: The targets and the options. A ``run`` has only options, since each error has its targets.
    arguments: tuple[str, ...] = ()
    #: For a ``run``, the command line of the Python program that failed.
    program: tuple[str, ...] = ()
    #: The probe was a temporary file, so the user has to write it again.
    lacks_probe: bool = False
    #: The packages are in a plain folder, where Python would start no guard.
    is_for_plain_folder: bool = False
    #: The arguments alone make ``check`` take the packages that the report is about.
    names_packages: bool = False
    #: The packages are those of a project into which ``fix --apply`` can write a pin.
    can_apply_pins: bool = False

    def text(self, case: Case, verified: Sequence[FixAction]) -> str:
        """Return a sentence, and the lines to paste below it. Empty if ``fix`` adds nothing."""
        # An installation or a changed program lasts by itself, and no wheel can carry it.
        without_wheel = Pin | Reinstall | InstallSystemPackage | ChangeStartMethod
        if all(isinstance(action, without_wheel) for action in verified):
            has_pin = any(isinstance(action, Pin) and action.is_only_pins for action in verified)
            if has_pin and self.can_apply_pins:
                goal = "To write the pin into your project"
                return self._command_for(case, goal, "fix", ("--apply",))
            return ""
        if self.is_for_plain_folder:
            return "To make a fix last, put it into your own code or into your requirements."
        return self._command_for(case, "To make a fix last", "fix", ("--wheel-dir", "DIR"))

    def pins_text(self, case: Case) -> str:
        """Return a sentence, and the command that tries other releases against a failure."""
        return self._command_for(case, "To try other releases", "check", ("--try-pins",))

    def pins_text_without_failure(self) -> str:
        """Return the same for a finding that no failure has confirmed. Empty if there is none."""
        if not self.names_packages or self.lacks_probe:
            return ""
        words = ["wheelguard", "check", *self.arguments]
        if "--try-pins" not in words:
            words.append("--try-pins")
        return (
            "To try other releases, run this, with --probe and your failing code if the imports "
            f"pass:\n{CODE_INDENT}{host_command(words)}"
        )

    def _command_for(self, case: Case, goal: str, name: str, last_words: Sequence[str]) -> str:
        arguments = list(self.arguments)
        lines = []
        lacks_probe = self.lacks_probe
        if case.is_about_a_command:
            arguments = [*_targets(case), *_python_option(case), *arguments]
        # Imports that fail just as the program did need no probe, and are much quicker to run.
        if case.is_about_a_command and not (case.command and case.is_same_failure):
            words = _without_interpreter(self.program)
            if len(words) == 1 and os.path.isfile(words[0]):
                arguments += option("--probe", words[0])
            elif source := _source_that_runs(words):
                lines.append(f"printf '%s\\n' {shell_word(source)} > {_PROBE_FILE}")
                arguments += option("--probe", _PROBE_FILE)
            else:
                lacks_probe = True

        sentence = f"{goal}, run:"
        if lacks_probe:
            sentence = f"{goal}, save the code that fails as {_PROBE_FILE}, and run:"
            arguments += option("--probe", _PROBE_FILE)
        command = ["wheelguard", name, *arguments, *last_words]
        lines.append(host_command(command))
        return "\n".join([sentence, *(CODE_INDENT + line for line in lines)])


def option(name: str, value: str) -> list[str]:
    """Return the words of an option, such that its value cannot be taken for another option."""
    if value.startswith("-"):
        return [f"{name}={value}"]
    return [name, value]


def _targets(case: Case) -> Sequence[str]:
    """Name the imports that matter, or else the package whose code the program has called."""
    if case.job.order:
        return case.job.order
    running = failing_code(case.ranked_failures[0])
    return running[-1].modules[:1] if running else ()


def _python_option(case: Case) -> list[str]:
    environment = case.holder.environment
    if environment is None:
        return []
    return option("--python", environment.interpreter.executable)


def _without_interpreter(program: Sequence[str]) -> list[str]:
    """Return the script, or -m or -c with its value, and then the program's own arguments."""
    words = list(program[1:])
    while words and words[0].startswith("-") and words[0] != "-":
        word = words.pop(0)
        if word in _OPTIONS_WITH_A_VALUE:
            del words[:1]
        elif not word.startswith(("--", "-W", "-X")):
            # Short options can be joined to each other and to a value, as in -umpytest.
            for position, letter in enumerate(word):
                if letter in "cm":
                    value = word[position + 1 :]
                    if value:
                        words.insert(0, value)
                    return [f"-{letter}", *words]
    return words


def _source_that_runs(words: Sequence[str]) -> str:
    """Return one line of Python that runs a program. Empty if the program's code is not at hand."""
    if len(words) > 1 and words[0] == "-c":
        return f"import sys; sys.argv[:] = {['-c', *words[2:]]!a}; exec({words[1]!a})"
    if len(words) > 1 and words[0] == "-m":
        call = f"runpy.run_module({words[1]!a}, run_name='__main__', alter_sys=True)"
        return f"import runpy, sys; sys.argv[1:] = {list(words[2:])!a}; {call}"
    if words and os.path.exists(words[0]):
        script = os.path.abspath(words[0])
        return (
            f"import runpy, sys; sys.argv[1:] = {list(words[1:])!a}; "
            f"sys.path[0] = {os.path.dirname(script)!a}; "
            f"runpy.run_path({script!a}, run_name='__main__')"
        )
    return ""
