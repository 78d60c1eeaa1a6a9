"""Every way in which a child can end."""

import compileall
import gc
import os
import subprocess
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.lab import Package, module, site_packages
from tests.support.packages import DAEMON, is_gone
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.execution import supervisor
from wheelguard.execution.events import read_events
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of

CRASH = "void crash(void) { *(volatile int *)0 = 0; }"
slow = pytest.mark.slow


def test_an_exception_keeps_its_output_and_stack(check):
    run = check(module("bad", "print('about to')\nraise ValueError('no good')")).run("bad")

    assert (run["outcome"], run["step"], run["detail"]) == (
        "error",
        "import bad",
        "ValueError: no good",
    )
    assert run["output"] == "about to\n"
    assert 'bad/__init__.py", line 2' in run["stack"]
    assert "child.py" not in run["stack"]


def test_a_crash_keeps_its_stack(lab, check):
    run = check(lab.native("bad", CRASH, then="lib.crash()")).run("bad")

    assert (run["outcome"], run["detail"]) == ("crash", "killed by SIGSEGV")
    assert 'bad/__init__.py", line 3' in run["stack"]


def test_a_crash_that_the_package_turns_into_an_exit_status(lab, check):
    handler = """
        #include <signal.h>
        #include <unistd.h>
        static void handle(int number) { write(1, "caught", 6); _exit(255); }
        __attribute__((constructor)) static void start(void) { signal(SIGSEGV, handle); }
    """
    run = check(lab.native("bad", handler + CRASH, then="lib.crash()")).run("bad")

    assert (run["outcome"], run["output"]) == ("crash", "caught")
    assert "status 255" in run["detail"]
    assert 'bad/__init__.py", line 3' in run["stack"]


def test_a_crash_at_exit(lab, check):
    result = check(lab.native("bad", "__attribute__((destructor)) " + CRASH))

    run = result.run("bad")
    assert (run["outcome"], run["step"]) == ("crash", "exit")
    assert {probe["outcome"] for probe in run["probes"]} == {"ok"}
    assert "crashes at exit" in result.findings("error")[0]["message"]


def test_a_hang_in_native_code_gives_its_stack_and_ends_its_workers(lab, check, tmp_path):
    then = f"""\
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if worker := os.fork():
            open({str(tmp_path / "pid")!r}, "w").write(str(worker))
        lib.spin()
    """
    package = lab.native(
        "bad", "#include <unistd.h>\nvoid spin(void) { for (;;) pause(); }", then=then
    )
    result = check(package, options=["--timeout=2"])

    run = result.run("bad")
    assert (result.status, run["outcome"], run["step"]) == (1, "timeout", "import bad")
    assert run["detail"] == "still running after 2 seconds"
    assert "memory" not in result.findings("error")[0]["message"]
    assert 'bad/__init__.py", line 7' in run["stack"]
    assert is_gone((tmp_path / "pid").read_text())


@pytest.mark.parametrize(
    ("source", "detail"),
    [
        ("import os; os._exit(0)", "the process ended abruptly with status 0"),
        ("import sys; sys.exit(0)", "SystemExit: 0"),
        ("import os; os.fork() and os._exit(0)", "the process ended abruptly with status 0"),
        ("input()", "EOFError: EOF when reading a line"),
    ],
)
def test_leaving_early_is_no_pass(check, source, detail):
    result = check(module("bad", source), options=["--no-diagnose"])

    assert (result.status, result.outcomes) == (1, {"bad": "error"})
    assert result.run("bad")["detail"] == detail


@pytest.mark.parametrize("place", ["odd/__init__.py", pytest.param("odd_hook.py", marks=slow)])
def test_a_daemon_is_ended_and_no_other_process(check, tmp_path, place):
    files = {"odd/__init__.py": "", place: DAEMON.format(pids=str(tmp_path / "pids"))}
    if place == "odd_hook.py":  # it also starts when the interpreter is asked about itself
        files["odd.pth"] = "import odd_hook\n"
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        result = check(Package("odd", files))
        assert bystander.poll() is None

    assert (result.status, result.outcomes) == (0, {"odd": "ok"})
    assert {is_gone(pid) for pid in (tmp_path / "pids").read_text().split()} == {True}


@slow
def test_a_daemon_lives_as_long_as_its_own_run(check, tmp_path):
    pids = str(tmp_path / "pids")
    waits = f"""
    import time
    while not os.path.exists({pids!r} + "-quick"):
        time.sleep(0.01)
    while os.path.exists(open({pids!r} + "-quick").read() or "/"):
        time.sleep(0.01)
    assert open(f"/proc/{{open({pids!r}).read().split()[-1]}}/cmdline").read()
    """
    quick = f"""
    import os, time
    while not os.path.exists({pids!r}):
        time.sleep(0.01)
    if not os.path.exists({pids!r} + "-quick"):
        with open({pids!r} + "-quick", "w") as file:
            file.write(os.getcwd())
    """
    packages = module("waits", DAEMON.format(pids=pids) + waits), module("quick", quick)
    result = check(*packages, options=["--jobs=2", "--orders=given", "--no-diagnose"])

    assert set(result.outcomes.values()) == {"ok"}


CLOSE = "#include <unistd.h>\nvoid shut(void) { for (int n = 3; n < 256; n++) close(n); }"


def test_descriptors_closed_from_c_give_no_false_finding(lab, check):
    then = "lib.shut(); mine = open('mine', 'w'); import select; assert not os.stat('mine').st_size"
    result = check(lab.native("odd", CLOSE, then=then))

    assert (result.status, result.outcomes, result.findings()) == (0, {"odd": "ok"}, [])
    [note] = result["notes"]
    assert note.startswith("Native code closed the loader's trace after import odd,")


@slow
def test_a_crash_after_descriptors_were_closed_from_c_keeps_its_stack(lab, check):
    package = lab.native("bad", CLOSE + CRASH, then="lib.shut()")
    result = check(package, probe="import bad; bad.lib.crash()", options=["--no-diagnose"])

    assert (result.status, result.outcomes) == (1, {"bad": "crash"})
    assert 'mine.py", line 1' in result.run("bad")["stack"]


@pytest.mark.parametrize(
    "source",
    [
        "print({'event': 'end', 'error': ['Forged']})",
        "import os; os.closerange(0, 256)",
        "import os; os.closerange(3, 256); f = open('f', 'w+'); import select; assert not f.read()",
        "import os; os.environ.__setitem__(key='A', value='b')",
        "import sys; assert sys.stdin.read() == ''",
        "import os; pid = os.fork(); pid and os.waitpid(pid, 0)",
        "import os; os.chdir('/')",
        "import sys; sys.stdout.close(); sys.stderr.close()",
        "import sys; sys.stdout.buffer.write(bytes(range(256)))",
    ],
)
def test_unruly_but_working_packages_pass(check, source):
    result = check(module("odd", source))

    assert (result.status, result.outcomes, result["notes"]) == (0, {"odd": "ok"}, [])
    assert len(result.run("odd")["probes"]) == 1


def test_output_that_is_cut_back_by_the_package(check):
    result = check(module("odd", "print('x' * 99)"), probe="open('/dev/stdout', 'w').close()")

    assert (result.status, result.outcomes) == (0, {"odd": "ok"})


def test_a_flood_is_stopped_and_cut_short(check, monkeypatch):
    monkeypatch.setattr(supervisor, "MOST_OUTPUT", 1 << 20)
    result = check(module("loud", "while True: print('x' * 999)"))

    run = result.run("loud")
    assert (result.status, run["outcome"]) == (1, "error")
    assert run["detail"].startswith("stopped after printing")
    assert "bytes left out" in run["output"]
    assert len(run["output"]) < 20_000


def test_the_child_loads_nothing_native_of_its_own(lab, reported):
    source = "print(sorted({l.split()[-1] for l in open('/proc/self/maps') if '.so' in l}))"
    python = lab.environment(module("maps", source)) / "bin/python"
    command = [python, "-Xfaulthandler", "-Bc", "import maps"]  # from 3.14, that loads libgcc_s
    bare = subprocess.run(command, capture_output=True, text=True, check=True)

    assert reported("check", "maps", "--python", python).run("maps")["output"] == bare.stdout


def test_a_pth_file_that_loads_native_code_is_reported(lab, check):
    early = lab.native("early", "int value;")
    early.files["early.pth"] = "import early\n"

    assert "early/libearly.so" in check(early)["notes"][0]


def test_the_environment_is_left_as_it_was(lab, reported):
    environment = lab.environment(Package("some", {"some/__init__.py": "", "some/more.py": ""}))

    def snapshot():
        return {path: path.lstat().st_mtime_ns for path in environment.rglob("*")}

    before = snapshot()
    assert reported("check", "some.more", "--python", environment).status == 0
    assert snapshot() == before
    assert site_packages(environment) / "some/more.py" in before


def test_runs_go_in_parallel(check, tmp_path):
    meet = """
        import os, time
        open(os.path.join({0!r}, __name__), "w").close()
        while not os.path.exists(os.path.join({0!r}, {1!r})):
            time.sleep(0.01)
    """
    one = module("one", meet.format(str(tmp_path), "two"))
    two = module("two", meet.format(str(tmp_path), "one"))

    assert check(one, two, options=["--jobs=2", "--timeout=20"]).status == 0


def test_the_users_probe_runs_after_each_full_order_only(check):
    probe = (
        "import sys\nassert __name__ == '__main__'\nprint([m for m in sys.modules if m in 'ab'])"
    )
    result = check(module("a", ""), module("b", ""), probe=probe)

    assert [run["output"] for run in result["runs"]] == ["", "", "['a', 'b']\n", "['b', 'a']\n"]


@pytest.mark.parametrize(
    ("probe", "outcome"),
    [
        ("import sys; sys.exit()", "ok"),
        ("import sys; sys.exit(3)", "error"),
        ("import os; os.abort()", "crash"),
        (
            "import threading; t = threading.Thread(target=lambda: 1 / 0); t.start(); t.join()",
            "error",
        ),
        ("\ufeffname = 'é'\r\nassert len(name) == 1\r\n".encode(), "ok"),
    ],
)
def test_how_the_users_probe_ends(check, probe, outcome):
    run = check(module("a", ""), probe=probe).run("a")

    assert [(step["name"], step["outcome"]) for step in run["probes"]] == [
        ("mine.py", outcome),
        ("zlib.round-trip:zlib", "ok"),
    ]


def test_the_users_probe_reads_relative_paths_and_leaves_no_files(check):
    Path("data.txt").write_text("hello")
    probe = "assert open('data.txt').read() == 'hello'; open('made.txt', 'x').close()"

    assert check(module("a", ""), module("b", ""), probe=probe).status == 0
    assert os.listdir() == ["data.txt"]


def test_threads_read_their_events_at_the_same_time(tmp_path):
    """A collection inside the parser lets another thread in, at another depth of its stack."""
    stack = [("file.py", line) for line in range(200)]

    def read(number, depth):
        if depth:
            return read(number, depth - 1)
        file = tmp_path / str(number)
        events = ({"event": (number, n), "stack": stack} for n in range(20))
        file.write_text("".join(f"{event}\n" for event in events))
        return read_events(file)

    gc.callbacks.append(lambda *_: time.sleep(0.0001))
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(read, range(4), range(4)))
    finally:
        gc.callbacks.pop()

    last_events = [events[-1] for events in found]
    assert last_events == [{"event": (n, 19), "stack": stack} for n in range(4)]


def test_the_childs_own_bytecode_leaves_no_mark_on_the_imports(lab, reported):
    source = """
        import sys
        from importlib.machinery import SourceFileLoader
        print(sys.pycache_prefix, "get_code" in vars(SourceFileLoader), sys.argv[1:])
    """
    environment = lab.environment(module("curious", textwrap.dedent(source)))
    # With bytecode of its own, the package needs nothing from wheelguard's cache.
    compileall.compile_dir(site_packages(environment), quiet=True)

    result = reported("check", "curious", "--python", environment, "--repeat=2")

    assert result.run("curious")["output"] == "None False []\n"


def test_an_import_may_spawn_a_worker(lab, reported):
    source = """
        import multiprocessing
        worker = multiprocessing.get_context("spawn").Process(target=int)
        worker.start()
        worker.join()
        assert worker.exitcode == 0
    """
    environment = lab.environment(module("spawner", source))

    result = reported("check", "spawner", "--python", environment)

    assert result.run("spawner")["outcome"] == "ok"


def test_a_path_may_have_the_quotes_of_the_loaders_trace(lab):
    package = lab.native("some", "int getpid(void); int pid(void) { return getpid(); }")
    interpreter = find_interpreter(str(lab.environment(package, name="a `quoted' name")))
    site = installed(interpreter)
    search = search_of(interpreter, Catalog(site))
    executor = OrderExecutor(Environment(interpreter, site), search, lab.folder)

    [record] = executor.run(Job(("some",)), traced=True)

    library = site.path(site.distributions["some"], "some/libsome.so")
    assert any("getpid" in names for names in record.bindings.bound[library].values())
