"""How experiments combine, and what their placebos keep."""

from types import SimpleNamespace

from wheelguard.actions import snippets
from wheelguard.experiments.experiment import NO_CHANGE, combine, prepared
from wheelguard.experiments.process import RunAroundImport, SetVariable
from wheelguard.experiments.wheels import InstallWheels


def overrides_of(experiment, tmp_path):
    with prepared(experiment, SimpleNamespace(scratch=tmp_path)) as overrides:
        return overrides


def test_a_description_does_not_make_another_experiment():
    plain = SetVariable("A", "1")

    assert combine([NO_CHANGE, plain.described_as("A is set")]).parts() == plain.parts()
    assert plain.described_as("A is set").effect() == "A is set"


def test_two_changes_can_add_to_one_list(tmp_path):
    changes = [SetVariable(name, value) for name in ("LD_PRELOAD", "A") for value in "xy"]

    assert overrides_of(combine(changes), tmp_path).env == {"LD_PRELOAD": "x:y", "A": "y"}


def test_a_placebo_keeps_only_the_side_effects(tmp_path):
    restoring = RunAroundImport("kit", snippets.around("restore-signal", name="SIGINT"))
    placebo = overrides_of(combine([restoring, SetVariable("A", "1")]).placebo(), tmp_path)

    assert (placebo.around, placebo.env) == (
        (("kit", "import contextlib, ctypes, signal", ""),),
        {},
    )
    assert InstallWheels(("kit==2",)).placebo() == InstallWheels(())
