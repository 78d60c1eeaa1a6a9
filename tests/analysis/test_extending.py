"""One file is enough to add an experiment and a fix action, and every command then uses them."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.lab import Package, module, opens
from wheelguard.actions.action import Cost, FixAction, Hook
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.wheels import InstallWheels
from wheelguard.rules import registry
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.text.escapes import shell_word

SONAME = "libhelper.so.1"


@dataclass(frozen=True)
class OfferLibrary(Experiment):
    """Lets the loader find a copy of one more library."""

    path: str

    def apply(self, run):
        folder = run.new_folder()
        shutil.copy(self.path, folder)
        run.set_variable("LD_LIBRARY_PATH", str(folder))

    def effect(self):
        return f"the loader can find {Path(self.path).name}"


@dataclass(frozen=True)
class AddLibraryFolder(FixAction):
    """Put the folder of a library on the loader's search path."""

    kind = "environment"
    cost = Cost.CHANGES_A_SETTING

    module: str
    path: str

    def advice(self):
        return f"let the loader find {Path(self.path).name}"

    def code(self):
        return [f"export LD_LIBRARY_PATH={shell_word(str(Path(self.path).parent))}"]

    def experiment(self):
        return OfferLibrary(self.path)

    def hooks(self):
        return (Hook(self.module, f"import ctypes\nctypes.CDLL({self.path!a})"),)


@pytest.fixture
def add_rule(monkeypatch):
    """Register a rule that puts a failure with some text down to the package `needy`."""

    def add(rule, text, **fields):
        def find(process):
            if process.failure_saying(text):
                yield Hazard(
                    rule=rule,
                    risk=Risk.LIKELY,
                    summary="needy lacks something",
                    explanation="A test has added this rule.",
                    distributions=("needy",),
                    library="libhelper",
                    signs=FailureSigns(clues=frozenset([text]), is_decisive=True),
                    **fields,
                )

        rules = (*registry.PROCESS_RULES, registry.ProcessRule("linux", find))
        monkeypatch.setattr(registry, "PROCESS_RULES", rules)

    return add


@pytest.fixture
def needy(lab, add_rule):
    """A package whose library needs a file that no search path has."""
    helper = lab.compile(SONAME, "int helper(void) { return 1; }")
    own = lab.compile("libneedy.so", "int helper(void); int f(void) { return helper(); }", helper)
    action = AddLibraryFolder("needy", str(helper))
    add_rule("missing-library", SONAME, undo=OfferLibrary(str(helper)), fixes=(action,))
    return Package("needy", {"needy/__init__.py": opens(own.name), "needy/libneedy.so": own})


def test_the_experiment_proves_the_cause_and_verifies_the_action(needy, diagnose):
    [error] = diagnose([needy], None).findings("error")

    assert (error["rule"], error["evidence"]) == ("missing-library", "proven")
    assert f"When the loader can find {SONAME}, the " in error["message"]
    [fix] = error["fixes"]
    assert fix["status"] == "verified"
    assert fix["text"].startswith(f"let the loader find {SONAME}:\nexport LD_LIBRARY_PATH=")


def test_fix_puts_the_action_into_a_guard(lab, cli, needy):
    environment = lab.environment(needy)
    importing = [environment / "bin/python", "-c", "import needy"]
    assert subprocess.run(importing, capture_output=True, check=False).returncode == 1

    result = cli("fix", "needy", "--python", environment, "--wheel-dir", "wheels")

    assert result.status == 0, result.out
    [guard] = Path("wheels").glob("*.whl")
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", environment, guard], check=True)
    subprocess.run(importing, check=True)


@pytest.fixture
def outdated(lab, add_rule):
    """Two packages that do not fit, and a rule whose undo is another release of one of them."""
    newer = module("base", "LEVEL = 2")
    newer.version = "2.0"
    add_rule("version-mismatch", "too old", undo=InstallWheels((str(lab.wheel(newer)),)))
    check = "import base\nif base.LEVEL < 2:\n    raise ImportError('base is too old')"
    return lab.native("needy", "", then=check), module("base", "LEVEL = 1")


def test_another_release_can_be_a_proven_cause(outdated, check):
    [error] = check(*outdated).findings("error")

    assert (error["rule"], error["evidence"]) == ("version-mismatch", "proven")


def test_an_executor_says_why_it_cannot_run_an_experiment(outdated, run):
    result = run("import needy", *outdated, options=["--rerun"])

    refusal = "An experiment could not be run: the command chooses its own interpreter"
    assert any(note.startswith(refusal) for note in result["notes"])
