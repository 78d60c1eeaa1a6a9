"""Whatever dies under a probe fails it, and what ends on purpose does not."""

import os
import textwrap

import pytest

from tests.support.lab import module
from tests.support.sampling import EXHAUSTIVE, sampled

START = """
import asyncio, atexit, ctypes, multiprocessing, os, signal, subprocess, sys, threading, time
import unittest, weakref
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
import helpful

def crash(*_): ctypes.string_at(0)
def fail(*_): assert 1 + 1 == 3, "wrong sum"
def leave(): os._exit(3)
def oom(): os.kill(os.getpid(), signal.SIGKILL)
def nap(): time.sleep(60)
def nested(): worker(crash)
def in_thread(): threading.Thread(target=fail).start()
class Doomed:
    def __del__(self): fail()
def worker(target, method="fork"):
    process = multiprocessing.get_context(method).Process(target=target)
    process.start()
    process.join()
    return process
def fork(target):
    pid = os.fork()
    if pid == 0:
        target()
        os._exit(0)
    return pid
def python(source): return [sys.executable, "-c", source]

if __name__ == "__main__":
"""
LIBRARY = """
import ctypes, multiprocessing, os, subprocess, sys
def in_worker(target):
    process = multiprocessing.get_context("fork").Process(target=target)
    process.start()
    process.join()
def test_features():
    in_worker(os.abort)
    in_worker(lambda: 1 / 0)
    subprocess.run([sys.executable, "-c", "import os; os.abort()"])
    if os.fork() == 0:
        os.abort()
    os.wait()
def test_sum(): assert 1 + 1 == 3, "wrong sum"
class HalfBuilt:
    def __init__(self): raise ValueError
    def __del__(self): self.handle.close()
"""
CRASHED = "a worker process was killed by SIGSEGV"
FAILED = "wrong sum (in a worker process)"
FINALIZER = "wrong sum (in a finalizer or callback)"
UNREAD = "wrong sum (in a task whose result was never read)"

#: Each script is the body of a probe, with words of its failure.
DEATHS = {
    "worker(crash)": CRASHED,
    "worker(crash, 'spawn')": CRASHED,
    "worker(crash, 'forkserver')": CRASHED,
    "worker(fail)": FAILED,
    "worker(fail, 'spawn')": FAILED,
    "worker(fail, 'forkserver')": FAILED,
    "worker(leave)": "a worker process exited with status 3",
    "worker(oom, 'forkserver')": "a worker process was killed by SIGKILL",
    "worker(nested, 'spawn')": CRASHED,
    "worker(in_thread)": "(in a thread of a worker process)",
    "helpful.in_worker(crash)": CRASHED,
    "helpful.in_worker(fail)": FAILED,
    "fork(crash)": "a forked process was killed by SIGSEGV",
    "os.waitpid(fork(leave), 0)": "a forked process exited with status 3",
    "sys.excepthook = lambda *_: os._exit(0)\nfork(fail)": "(in a forked process)",
    "with multiprocessing.Pool(1) as pool:\n pool.apply_async(crash)\n pool.apply(int)": CRASHED,
    "with multiprocessing.Pool(1) as pool:\n pool.apply_async(fail).wait()": UNREAD,
    "with ProcessPoolExecutor(1) as pool:\n pool.submit(crash)": CRASHED,
    "with ProcessPoolExecutor(1) as pool:\n pool.submit(fail)": UNREAD,
    "with ThreadPoolExecutor(1) as pool:\n pool.map(fail, [1])": UNREAD,
    "subprocess.run(python('import os; os.abort()'))": "was killed by SIGABRT",
    "subprocess.run(python('assert False'))": "exited with status 1",
    "subprocess.run(python('1 / 0'), capture_output=True).stdout": "status 1: ZeroDivisionError",
    "subprocess.run(python('import os; os.abort()'), capture_output=True).stderr": "by SIGABRT",
    "subprocess.run(python('1 / 0'), stdout=subprocess.PIPE)": "status 1: ZeroDivisionError",
    "os.system('kill -SEGV $$')": "was killed by SIGSEGV",
    "Doomed()": FINALIZER,
    "kept = Doomed()": FINALIZER,
    "weakref.finalize(sys, fail)": FINALIZER,
    "sys.unraisablehook = id\nDoomed()": FINALIZER,
    "sys.unraisablehook = id\natexit.register(fail)": "wrong sum",
    "threading.excepthook = id\nin_thread()": "wrong sum (in a thread)",
    "sys.excepthook = lambda *_: os._exit(0)\nfail()": "wrong sum",
    "ctypes.CFUNCTYPE(None)(fail)()": FINALIZER,
    "async def job(): fail()\nasync def main():\n asyncio.ensure_future(job())\n"
    " await asyncio.sleep(0.01)\nasyncio.run(main())": UNREAD,
    "class T(unittest.TestCase):\n def test(self): fail()\nunittest.main(exit=False)": "unittest",
}
HEALTHY = """
with multiprocessing.Pool(2, maxtasksperchild=1) as pool:
    assert pool.map(abs, [-1, -2, -3]) == [1, 2, 3]
    pool.apply_async(nap)
with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    assert isinstance(pool.submit(fail).exception(), AssertionError)
multiprocessing.Process(target=nap, daemon=True).start()
for number in (signal.SIGKILL, signal.SIGABRT, signal.SIGINT):
    # A signal that comes while the child is still starting can be lost.
    reading, writing = os.pipe()
    pid = fork(lambda: os.write(writing, b".") and nap())
    os.read(reading, 1)
    os.kill(pid, number)
    os.waitpid(pid, 0)
assert worker(leave).exitcode == 3
assert os.WEXITSTATUS(os.waitpid(fork(leave), 0)[1]) == 3
assert subprocess.run(python("raise SystemExit(4)")).returncode == 4
assert subprocess.call(python("import os; os.abort()")) < 0
for options in ({"check": True}, {"timeout": 0.001}):
    try:
        subprocess.run(python("1 / 0"), **options)
    except subprocess.SubprocessError:
        pass
subprocess.run(["false"])
assert b"Zero" in subprocess.run(python("1 / 0"), capture_output=True).stderr
assert subprocess.run(python("1 / 0"), capture_output=True, text=True).returncode == 1
assert subprocess.run(python("print(1); exit('no')"), capture_output=True).stdout
forgotten = subprocess.Popen(python("pass"))
async def ask():
    process = await asyncio.create_subprocess_exec(*python("1 / 0"))
    assert await process.wait() == 1
asyncio.run(ask())
threading.Thread(target=sys.exit).start()
helpful.test_features()
try:
    helpful.HalfBuilt()
except ValueError:
    pass
"""
QUICK = [
    "worker(crash, 'spawn')",
    "worker(fail)",
    "fork(crash)",
    "subprocess.run(python('1 / 0'), capture_output=True).stdout",
    "kept = Doomed()",
    "threading.excepthook = id\nin_thread()",
]


@pytest.fixture
def probe(check):
    def run(body):
        source = START + textwrap.indent(body, "    ")
        return check(module("helpful", LIBRARY), probe=source, options=["--no-diagnose"])

    return run


@pytest.mark.parametrize(
    "body", [pytest.param(body, marks=[] if body in QUICK else EXHAUSTIVE) for body in DEATHS]
)
def test_a_death_fails_the_probe_and_is_named(probe, body):
    result = probe(body)

    assert result.status == 1
    assert DEATHS[body] in result.run("helpful")["detail"]


def test_what_ends_on_purpose_is_no_failure(probe):
    result = probe(HEALTHY)

    assert (result.run("helpful")["detail"], result.status) == ("", 0)


def test_a_crash_of_a_worker_is_diagnosed_like_any_other(check, quiet_pair):
    source = """
        import ctypes, multiprocessing, new
        def work():
            new.add(2, 3) == 5 or ctypes.string_at(0)
        multiprocessing.get_context("fork").Process(target=work).start()
    """
    result = check(*quiet_pair, probe=source)

    [error] = result.findings("error")
    assert (error["rule"], error["evidence"]) == ("split-library", "proven")
    assert "line 4 in work" in result.run("old", "new")["stack"]


@pytest.mark.parametrize(
    "body", sampled(["helpful.test_sum()", "fail()", "worker(fail, 'spawn')"], every=3)
)
def test_the_environment_cannot_remove_asserts(probe, monkeypatch, body):
    monkeypatch.setenv("PYTHONOPTIMIZE", "2")

    assert "wrong sum" in probe(body).run("helpful")["detail"]


TWO_TESTS = "def test_one(): pass\ndef test_two(): pass\n"
CASE = "import unittest\nclass T(unittest.TestCase):\n def test_it(self): pass\n"


@pytest.mark.parametrize(
    ("source", "names"),
    [
        (TWO_TESTS + "assert True\ntest_one()", "test_two"),
        *[
            pytest.param(source, names, marks=EXHAUSTIVE)
            for source, names in [
                (TWO_TESTS + "if not __file__: test_one()", "test_one and test_two"),
                ("async def test_it(): pass\ntest_it()", "test_it"),
                (CASE + "def test_plain(): pass\nunittest.main()", "test_plain"),
                ("def main(): pass\nprint()\nif __name__ == 'main': main()", "main"),
                ("def sums(): assert False\nprint()", "sums"),
            ]
        ],
    ],
)
def test_a_forgotten_test_is_refused(lab, cli, source, names):
    python = lab.environment(module("a", ""))
    result = cli("check", "a", "--python", python, "--probe", lab.file("mine.py", source))

    assert (result.status, f"defines {names}, and never calls" in result.err) == (2, True)


@pytest.mark.parametrize(
    "source",
    [
        TWO_TESTS + "import multiprocessing as mp, threading\nif __name__ == '__main__':\n"
        " threading.Thread(target=globals()['test_one']).start()\n"
        " mp.get_context('spawn').Process(target=globals()['test_two']).start()",
        *[
            pytest.param(source, marks=EXHAUSTIVE)
            for source in [
                TWO_TESTS + "test_one()\nif not __file__: test_two()",
                CASE + " @unittest.skip('no GPU')\n def test_gpu(self): pass\nunittest.main()",
                CASE + "unittest.main(exit=False)",
                "import atexit\n@atexit.register\ndef test_it(): pass",
                "def unused(): pass\nprint()",
                "def test_gpu(): assert False\nassert __file__\nif not __file__: test_gpu()",
                "def assert_same(a, b): assert a == b\nassert __file__",
            ]
        ],
    ],
)
def test_tests_count_however_they_are_called(check, source):
    assert check(module("a", ""), probe=source).status == 0


def test_a_probe_whose_tests_are_all_skipped_is_not_tested(check):
    skipped = CASE.replace("class T", "@unittest.skip('no GPU')\nclass T")
    result = check(module("a", ""), probe=skipped + "unittest.main()")

    assert result.status == 0
    [note] = result.report["untested"]
    assert "all of its tests were skipped" in note


def test_tasks_that_the_program_gives_up_are_no_failure(check):
    source = """
        import asyncio, concurrent.futures
        def fail(_): assert False
        with concurrent.futures.ThreadPoolExecutor() as pool:
            try:
                list(pool.map(fail, range(4)))
            except AssertionError:
                pass

        async def serve(reader, writer):
            await reader.read()
        async def main():
            server = await asyncio.start_unix_server(serve, "socket")
            connection = await asyncio.open_unix_connection("socket")
            await asyncio.sleep(0.1)
            server.close()
        asyncio.run(main())
    """
    assert check(module("a", ""), probe=source).status == 0


def test_the_bytecode_of_a_replaced_source_is_not_run(lab, reported):
    python = lab.environment(module("a", "assert 1"))
    [source] = [*python.glob("**/site-packages/a.py"), *python.glob("**/a/__init__.py")]
    statuses = []
    for text in ("assert 1", "assert 0"):
        source.write_text(text)
        os.utime(source, (1e9, 1e9))
        statuses.append(reported("check", "a", "--python", python, "--no-diagnose").status)

    assert statuses == [0, 1]


@pytest.mark.slow
def test_flags_that_only_the_probes_import_changes_are_found(lab, reported):
    loud = lab.native("loud", "int x;", then="import sys; sys.setdlopenflags(os.RTLD_LAZY)")
    python = lab.environment(loud, lab.native("calm", "int y;"))
    source = "import os, sys, loud\nassert sys.getdlopenflags() == os.RTLD_NOW"
    result = reported("check", "calm", "--python", python, "--probe", lab.file("mine.py", source))

    assert result.errors == ["process-state"]
