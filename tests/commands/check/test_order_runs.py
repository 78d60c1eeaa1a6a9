"""The choice of targets and probes belongs to the command, and changes no executor."""

from wheelguard.commands.check.setup import CheckOptions, CheckSetup


def test_other_targets_and_probes_leave_the_first_executor_as_it_was(lab, tmp_path):
    probe = lab.file("use.py", "")
    options = CheckOptions(["json", "zlib"], str(lab.environment()), probes=[str(probe)])
    setup = CheckSetup(options, tmp_path)
    runs = setup.order_runs(setup.prepare(tmp_path), {"json": None, "zlib": None}, tmp_path)
    first = runs.executor

    runs.set_targets({"json": None})
    runs.leave_out_probes(["use.py"])

    assert list(runs.targets) == ["json"]
    assert "use.py" not in [step.name for step in runs.executor.job(("json",)).probes]
    assert list(first.targets) == ["json", "zlib"]
    assert "use.py" in [step.name for step in first.job(("json",)).probes]
    # The limit on parallel children holds for both executors together.
    assert runs.executor.slots is first.slots
