import json
import subprocess
import sys
from pathlib import Path

import pytest

import wheelguard
from tests.support.specimens import split_pair


def test_check_gives_the_command_lines_report(lab, reported):
    environment = lab.environment(*split_pair(lab))
    report = wheelguard.check(["old", "new"], python=environment)

    assert not report.ok
    assert report.findings[0].fixes[0].apply.order == ("new", "old")
    expected = reported("check", "old", "new", "--python", environment)
    # A coin decides the later experiments.
    assert report.experiments[0].title == expected["experiments"][0]["title"]
    assert {**json.loads(report.to_json()), "experiments": 0} == {
        **expected.report,
        "experiments": 0,
    }


def test_assert_no_conflicts(lab):
    environment = lab.environment(*split_pair(lab))

    assert wheelguard.assert_no_conflicts("new", "old", python=environment, orders="given").ok
    with pytest.raises(AssertionError, match=r"error\[split-library\]: import new fails"):
        wheelguard.assert_no_conflicts("new", "old", python=environment)


def test_options_reach_the_check(lab):
    wheel, probe = lab.wheel(split_pair(lab)[1]), lab.file("mine.py", "assert False")
    report = wheelguard.check("new", requirements=[wheel], probes=probe, jobs=1, timeout=30)

    assert (report.runs[0].step, report.ok) == ("mine.py", False)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"python": "/no/such"}, "^there is no Python"), ({"orders": "some"}, "invalid choice")],
)
def test_bad_input_raises(options, message):
    with pytest.raises(wheelguard.WheelguardError, match=message):
        wheelguard.check("zlib", **options)


def test_every_public_name_is_there():
    assert set(wheelguard.__all__) <= set(dir(wheelguard))
    assert all(hasattr(wheelguard, name) for name in wheelguard.__all__)
    assert not hasattr(wheelguard, "from_document")


def test_the_working_folder_cannot_shadow_a_dependency():
    Path("numpy.py").write_text("raise SystemExit('the wrong one')")

    assert wheelguard.check("zlib").ok


def test_str_gives_the_text_report_and_loads_no_native_code(lab, cli):
    environment = str(lab.environment(*split_pair(lab)))
    source = f"""
import sys, wheelguard
def native():
    return {{line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}}
report = wheelguard.scan(["old", "new"], python={environment!r})
before = native()
print(report)
assert native() == before and "rich" not in sys.modules
"""
    printed = subprocess.check_output([sys.executable, "-c", source], text=True)

    assert "[split-library]" in printed
    assert printed.rstrip() == cli("scan", "old", "new", "--python", environment).out.rstrip()


def test_the_caller_loads_no_third_party_native_code(lab):
    source = f"""
import sys, wheelguard
try:
    wheelguard.assert_no_conflicts("old", "new", python={str(lab.environment(*split_pair(lab)))!r})
except AssertionError:
    maps = [line for line in open("/proc/self/maps") if "site-packages" in line]
    maps = [line for line in maps if "/coverage/" not in line]
    print(maps, sorted({{"numpy", "PIL"}} & sys.modules.keys()))
"""

    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "[] []\n"
