"""What `wheelguard run` blames, and what it does not."""

import json
import platform
import subprocess
import sys

import pytest

from tests.support.lab import Package, module, site_packages
from tests.support.specimens import extension, gauge, split_pair
from wheelguard.execution.probe_snippets import snippet

WORKER = """
    import multiprocessing, sys
    import first_helper
    import second_helper

    if __name__ == "__main__":
        open("count", "a").write("x")
        with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
            pool.map(second_helper.work, [1])
"""
CRASH = "int crash(int *nowhere) { return *nowhere; } void abort(void); void quit() { abort(); }"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_names_the_pair_behind_helper_modules_and_a_worker(run, quiet_pair, method):
    files = {
        "first_helper.py": "\nimport front\n",
        "second_helper.py": "import new\ndef work(_):\n    assert new.add(2, 3) == 5\n",
    }
    front = Package("front", {"front.py": "import old\n"}, requires=["old"])
    result = run(WORKER, *quiet_pair, front, files=files, arguments=[method])
    (error,) = result.findings("error")
    assert (result.status, error["rule"], error["evidence"]) == (1, "split-library", "observed")
    origins = {}
    for origin in error["origins"]:
        imports = [
            (step["location"]["file"], step["location"]["line"], step["module"])
            for step in origin["imports"]
        ]
        origins[origin["distribution"]] = (imports, origin["required_by"])
    assert origins == {
        "old": (
            [
                ("main.py", 3, "first_helper"),
                ("first_helper.py", 2, "front"),
                ("front.py", 1, "old"),
            ],
            ["front"],
        ),
        "new": ([("main.py", 4, "second_helper"), ("second_helper.py", 1, "new")], []),
    }
    assert {fix["status"] for fix in error["fixes"]} == {"untested"}
    with open("count") as count:
        assert count.read() == "x"


def test_a_failing_import_is_reduced_proven_and_reproduced(run, lab):
    idle = gauge(lab, "idle", 1), extension(lab, "other")
    result = run("import idle, old, other, new", *split_pair(lab), *idle)
    (error,) = result.findings("error")
    assert (error["rule"], error["evidence"]) == ("split-library", "proven")
    assert error["reproduction"] == "import old\nimport new\n"
    assert (error["fixes"][0]["kind"], error["fixes"][0]["status"]) == ("reorder", "verified")
    replay = [result["host"]["interpreter"], "-c", error["reproduction"]]
    assert b"wrong sum" in subprocess.run(replay, capture_output=True, check=False).stderr


def test_packages_that_only_a_forked_worker_imports_are_seen(run, quiet_pair):
    script = """
        import multiprocessing
        import old
        def work(_):
            import new
            return new.add(2, 3)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map(work, [1]) == [5]
    """
    assert run(script, *quiet_pair).errors == ["split-library"]


def test_rerun_proves_the_cause_and_verifies_fixes_on_the_command(run, quiet_pair):
    script = "import old, new\nopen('count', 'a').write('x')\nassert new.add(2, 3) == 5"
    result = run(script, *quiet_pair, options=["--rerun"])
    (error,) = result.findings("error")
    assert (error["rule"], error["evidence"]) == ("split-library", "proven")
    verified = {fix["kind"] for fix in error["fixes"] if fix["status"] == "verified"}
    assert {"reorder", "load-local"} <= verified
    with open("count") as count:
        assert f"ran {len(count.read())} times" in result["coverage"]


def test_rerun_clears_a_suspect_that_is_not_the_cause(run, quiet_pair):
    script = "import old, new\nassert new.add(2, 3) == -1"
    assert run(script, *quiet_pair).errors == ["split-library"]
    result = run(script, *quiet_pair, options=["--rerun"])
    assert result.errors == ["unexplained-failure"]
    assert "with every hazard undone" in result.findings("error")[0]["message"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("1 / (new.add(2, 3) * 0)", "ZeroDivisionError"),
        ("raise ValueError('bad settings')", "ValueError: bad settings"),
        ("assert os.path.exists('data'), 'libtally is not to blame'", "AssertionError"),
        ("import absent", "absent is not installed"),
        ("sys.exit(3)", "exit status 3"),
        ("sys.exit('usage: main.py libtally')", "exit status 1"),
        ("os.kill(os.getpid(), 15)", "no fault of native code"),
        ("new.add(2, 3); os.kill(os.getpid(), 9)", "when memory runs out"),
        ("os.kill(os.getpid(), 7 + 0 * new.add(2, 3))", "shared memory"),
        ("raise RuntimeError(f'{new.add(2, 3)}: out of shared memory')", "--shm-size"),
    ],
)
def test_an_ordinary_failure_is_not_put_down_to_a_hazard(run, quiet_pair, line, reason):
    result = run(f"import os, sys, old, new\n{line}", *quiet_pair)
    (error,) = result.findings("error")
    assert (result.status, error["rule"]) == (1, "unexplained-failure")
    assert "no conflict" not in error["message"]  # no experiment has shown that
    assert reason in error["message"]
    assert result.findings("warning", "split-library")


def test_a_crash_in_another_library_is_not_put_down_to_a_hazard(run, lab, quiet_pair):
    script = "import old, new, bomb\nbomb.lib.crash(new.add(2, 3) * 0)"
    assert run(script, *quiet_pair, lab.native("bomb", CRASH)).errors == ["unexplained-failure"]


def test_a_value_is_followed_through_arguments_and_past_a_killed_helper(run, quiet_pair):
    script = """
        import subprocess, sys, old, new
        def verify(total):
            assert total == 5
        command = [sys.executable, "-c", "print(flush=True); input()"]
        helper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        helper.stdout.readline()
        helper.kill()
        verify(new.add(2, 3))
    """
    assert run(script, *quiet_pair).errors == ["split-library"]


def test_a_later_failure_in_pytest_does_not_hide_the_conflict(
    lab, reported, quiet_pair, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(site_packages(lab.environment(*quiet_pair))))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    tests = "import old, new\ndef test_a(): assert new.add(2, 3) == 5\ndef test_b(): assert 1 == 2"
    command = [sys.executable, "-m", "pytest", lab.file("test_it.py", tests)]
    assert reported("run", after=["--", *command]).errors == ["split-library"]


def test_a_command_that_succeeds_gets_only_warnings(run, quiet_pair):
    script = """
        import multiprocessing, old, new
        def work():
            assert new.add(2, 3) == 5
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start()
        worker.join()
    """
    result = run(script, *quiet_pair)
    assert (result.status, result["verdict"]) == (0, "clean")
    processes = [entry for entry in result["runs"] if entry["process"]]
    assert [process["outcome"] for process in processes] == ["ok", "error"]
    assert result["findings"][0]["rule"] == "split-library"
    assert "a worker of main.py fails at main.py:4" in result["findings"][0]["message"]


def test_an_exception_that_a_test_runner_catches_still_leads_to_the_hazard(run, quiet_pair):
    script = """
        import unittest, old, new
        class Test(unittest.TestCase):
            def test_sum(self):
                self.assertEqual(new.add(2, 3), 5)
        unittest.main()
    """
    assert run(script, *quiet_pair).errors == ["split-library"]


@pytest.mark.parametrize(("call", "signal"), [("crash(None)", "SIGSEGV"), ("quit()", "SIGABRT")])
def test_a_crash_has_its_process_signal_stack_and_library(run, lab, quiet_pair, call, signal):
    script = f"""
        import faulthandler, os, old, new, bomb
        faulthandler.enable(open(os.devnull, "w"))  # as a package with a handler of its own
        def work():
            bomb.lib.{call}
        if not os.fork():
            work()
        raise SystemExit(os.wait()[1] != 0)
    """
    result = run(script, *quiet_pair, lab.native("bomb", CRASH))
    parent, worker = result["runs"]
    assert (worker["outcome"], worker["process"]["signal"]) == ("crash", signal)
    assert worker["process"]["parent"] == parent["process"]["pid"]
    is_traceable = signal == "SIGSEGV" or platform.machine() == "x86_64"
    assert worker["process"]["library"].endswith("/libbomb.so" if is_traceable else "/libc.so.6")
    assert 'main.py", line 5 in work' in worker["stack"]
    assert result.errors == ["unexplained-failure"]


def test_a_crash_in_a_thread_has_its_stack(run, lab):
    script = """
        import threading, bomb
        def work():
            bomb.lib.crash(None)
        threading.Thread(target=work).start()
    """
    (error,) = run(script, lab.native("bomb", CRASH)).findings("error")
    assert error["location"] == {"file": "main.py", "line": 4}
    assert "SIGSEGV" in error["message"]


def test_a_state_that_an_import_leaves_is_seen_and_one_that_it_restores_is_not(run):
    source = """
        import os, sys
        os.environ["KIT_DATA"] = os.path.dirname(__file__)
        os.environ["KIT_MODE"] = "x"
        del os.environ["KIT_MODE"]
    """
    reader = "import os\nos.environ['READER'] = '1'\ndata = os.getenv('KIT_DATA', 'KIT_MODE')"
    result = run("import setter, reader", module("setter", source), module("reader", reader))
    (finding,) = result.findings("warning", "process-state")
    assert "sets KIT_DATA, which reader reads" in finding["message"]


def test_a_python_that_ignores_the_watcher_is_judged_by_its_trace(lab, reported, quiet_pair):
    python = lab.environment(*quiet_pair) / "bin/python"
    script = lab.file("main.py", "import old, new\nassert new.add(2, 3) == 5")
    result = reported("run", after=["--", python, "-W", "ignore", "-uI", script])
    assert result.errors == ["split-library"]
    assert "Only the loader's trace is known" in result["notes"][0]


def test_the_text_report_shows_the_processes_and_who_brought_each_party_in(lab, cli):
    python = lab.environment(*split_pair(lab)) / "bin/python"
    result = cli("run", "--", python, "-c", "import old\nimport new")
    assert "python -c import old import new" in result.err
    assert "<string>:2 imports new" in result.err
    assert "To reproduce the failure\n    import old\n    import new\n" in result.err
    assert not result.out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "run needs a command"),
        (["--", "no-such-program"], "cannot run no-such-program: No such"),
    ],
)
def test_wrong_usage(cli, words, message):
    result = cli("run", *words)
    assert result.status == 2
    assert message in result.err


def test_a_command_without_python_is_reported_as_that(reported):
    result = reported("run", after=["--", "sh", "-c", "exit 4"])
    assert result.errors == ["unexplained-failure"]
    assert "No Python process" in result["notes"][0]


@pytest.mark.parametrize(
    "probe", ["PIL.Image.open:png-alpha", "PIL.Image.open:jpeg", "zlib.round-trip:zlib"]
)
def test_the_lines_of_a_reproduction_pass_where_nothing_collides(probe):
    assert subprocess.run([sys.executable, "-c", snippet(probe)], check=False).returncode == 0


def test_a_baseline_of_one_failure_does_not_excuse_another(run):
    with open("known.json", "w") as known:
        json.dump(run("raise ValueError('one')").report, known)
    assert run("\nraise ValueError('one')", options=["--baseline=known.json"]).status == 0
    assert run("raise ValueError('two')", options=["--baseline=known.json"]).status == 1


@pytest.mark.slow
def test_reruns_that_cannot_help_say_so(run, quiet_pair):
    assert "No hazard was found" in run("1 / 0", options=["--rerun"])["findings"][0]["message"]
    once = "import os, old, new\nif not os.path.exists('ran'):\n    open('ran', 'w').close()\n"
    flaky = run(f"{once}    assert new.add(2, 3) == 5", *quiet_pair, options=["--rerun"])
    assert "it failed 1 of 13 times. The repeated runs got no" in flaky["findings"][0]["message"]
    assert flaky.findings("error")[0]["evidence"] == "observed"


@pytest.mark.slow
def test_an_import_that_fails_only_in_the_program_is_not_reproduced(run, lab):
    picky = extension(lab, "picky", then="import __main__\nassert not hasattr(__main__, 'MARK')")
    (error,) = run("MARK = 1\nimport picky", picky).findings("error")
    assert (error["rule"], error["reproduction"]) == ("unexplained-failure", "")


@pytest.mark.slow
def test_the_text_shows_a_stack_and_what_a_worker_failed_of(lab, cli):
    script = """
        import os, signal, time
        if not os.fork():
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            time.sleep(60)
        os.wait()
    """
    result = cli("run", "--", lab.environment() / "bin/python", lab.file("main.py", script))
    assert result.status == 0
    assert 'main.py", line 5 in <module>' in result.err
    assert "warning[unexplained-failure]: a worker of main.py hangs at" in result.err


@pytest.mark.parametrize(
    ("script", "options", "status"),
    [
        ("import old, new", ["--fail-on=warning"], 0),
        ("raise SystemExit(42)", ["--fail-on=never"], 42),
        ("import os; os.abort()", [], 134),
        (
            "import os, signal; signal.signal(15, lambda *_: os._exit(0)); signal.pause()",
            ["--timeout=0.3"],
            124,
        ),
    ],
)
def test_pass_status_gives_the_commands_own_status(run, quiet_pair, script, options, status):
    result = run(script, *quiet_pair, options=["--pass-status", *options])
    assert result.status == status
    assert result["findings"]
