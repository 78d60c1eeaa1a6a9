"""``fix`` and the folders that it is given: the one for wheels, and the temporary one."""

import tempfile
from pathlib import Path

from tests.support.specimens import split_pair
from wheelguard.actions.action import Hook
from wheelguard.commands.fix.other_guards import describe_other_guards
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard


def guard_with(folder, *modules):
    fixes = [GuardFix(f"fix {name}", (Hook(name, "pass"),), (), {}) for name in modules]
    return write_guard(fixes, folder)


def test_an_odd_temporary_folder_and_an_earlier_guard(lab, cli, monkeypatch):
    environment = lab.environment(*split_pair(lab))
    temporary = lab.folder / "C# a%20b% c;d; [e]"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setattr(tempfile, "tempdir", None)
    Path("wheels").mkdir()
    earlier = guard_with(Path("wheels"), "other")

    result = cli("fix", "--python", environment, "--wheel-dir=wheels")

    printed = " ".join(result.out.split())
    assert result.status == 0
    assert f"Another guard is in this folder: {earlier}" in printed
    assert 'the new one lacks "fix other"' in printed


def test_an_earlier_guard_may_be_needless_or_unreadable(tmp_path):
    earlier = guard_with(tmp_path, "a")
    assert describe_other_guards([earlier]) == []

    new = guard_with(tmp_path, "a", "b")
    assert "you can delete it" in describe_other_guards([new])[0]
    earlier.write_text("no wheel")
    assert "cannot be read" in describe_other_guards([new])[0]
