"""Watching a command must not change what it does, and must leave nothing behind."""

import json
import logging
import os
import pty
import select
import signal
import subprocess
import sys
import time

import pytest

from tests.support.lab import module
from wheelguard.execution.command.session import watch
from wheelguard.host.process_tree.linux import is_alive

pytestmark = pytest.mark.usefixtures("default_signals")
RUN = [sys.executable, "-m", "wheelguard", "run"]
HANG = """
    import multiprocessing, os, signal, time
    def worker_sleeps():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        open("ready", "w").close()
        time.sleep(600)
    def parent_waits():
        worker = multiprocessing.get_context("fork").Process(target=worker_sleeps, daemon=True)
        worker.start()
        worker.join()
    parent_waits()
"""


def session(tmp_path, *command, timeout=None):
    folder = tmp_path / f"session{time.monotonic_ns()}"
    folder.mkdir()
    return watch([str(word) for word in command], folder, timeout)


def assert_all_stacks_and_no_survivors(report):
    parent, worker = report["runs"]
    assert "parent_waits" in parent["stack"]
    assert "worker_sleeps" in worker["stack"]
    assert {parent["outcome"], worker["outcome"]} == {"timeout"}
    for pid in (parent["process"]["pid"], worker["process"]["pid"]):
        assert not is_alive(pid)


def test_arguments_input_and_output_pass_through(lab):
    code = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read()); sys.exit(sys.argv[1:])"
    command = [lab.environment() / "bin/python", "-c", code, "--timeout", "a b", "--", ""]
    data = bytes(range(256)) * 4000
    result = subprocess.run([*RUN, "--", *command], input=data, capture_output=True, check=False)
    assert (result.returncode, result.stdout) == (1, data)
    assert result.stderr.startswith(b"['--timeout', 'a b', '--', '']\nfailed: 1 error")


def test_the_program_finds_its_process_as_it_would_be(lab, tmp_path, monkeypatch, capfd):
    own = lab.file("sitecustomize.py", "import builtins; builtins.MARK = __file__")
    monkeypatch.setenv("PYTHONPATH", str(own.parent))
    script = lab.file(
        "main.py",
        """
        import sys
        print(sorted({line.split()[-1] for line in open("/proc/self/maps") if ".so" in line}))
        import os, sitecustomize, subprocess
        print(MARK, sitecustomize.__file__, sys.path, sys.flags, os.getenv("LD_DEBUG"), flush=True)
        if len(sys.argv) < 2:
            subprocess.run([sys.executable, __file__, "again"])
        """,
    )
    command = [lab.environment() / "bin/python", script]
    env = {**os.environ, "PYTHONFAULTHANDLER": "1"}  # from 3.14, that loads libgcc_s
    bare = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    watched = session(tmp_path, *command)
    assert capfd.readouterr() == (bare, "")
    assert [journal.duplicates for journal in watched.journals] == [1]


def test_a_shell_script_keeps_its_descriptors_and_its_pythons_are_watched(lab, tmp_path):
    python = lab.environment(module("kit", "")) / "bin/python"
    inner = "import subprocess, sys; subprocess.run([sys.executable, '-c', '1'], env={})"
    script = f'exec 3>log; echo one >&3; getent passwd root >/dev/null; {python} -c "{inner}"'
    watched = session(tmp_path, "bash", "-c", f"{script}; echo two >&3")
    with open("log") as log:
        assert log.read() == "one\ntwo\n"
    assert [journal.start["command"][-1] for journal in watched.journals] == [inner, "1"]
    assert all(b"libc.so" in journal.whole_trace() for journal in watched.journals)


def test_what_a_program_may_do_with_descriptors_signals_and_os(lab, tmp_path):
    script = """
        import os, pickle, signal
        file = os.open("data", os.O_WRONLY | os.O_CREAT)
        assert file == 3
        for number in range(4, 100):
            os.dup2(file, number)
        import _decimal
        assert not os.path.getsize("data")
        class Holder:
            close = os.close
        Holder().close(file)
        assert pickle.loads(pickle.dumps(os._exit)) is os._exit
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise SystemExit(42)
    """
    command = f"{lab.environment()}/bin/python {lab.file('main.py', script)} 3<&-"
    assert session(tmp_path, "sh", "-c", f"env > variables; {command}").status == 42
    with open("variables") as variables:
        assert "LD_DEBUG" not in variables.read()


def test_a_checkpoint_signal_is_passed_on_and_a_closed_stream_does_no_harm(lab):
    code = "import os, signal; signal.signal(10, lambda *_: os._exit(0)); os.kill(os.getppid(), 10)"
    command = [*RUN, "--", lab.environment() / "bin/python", "-c", f"{code}; signal.pause()"]
    assert subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "-", *command], check=False).returncode == 0


def test_a_terminal_stays_a_terminal(lab):
    code = "import os; print([os.isatty(n) for n in range(3)], input())"
    outer, inner = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], inner)
    with subprocess.Popen([*RUN, "--", lab.environment() / "bin/python", "-c", code], **streams):
        os.write(outer, b"typed\n")
        seen = b""
        while b"Python process" not in seen:
            assert select.select([outer], [], [], 60)[0], seen
            seen += os.read(outer, 4096)
    os.close(outer)
    os.close(inner)
    assert b"[True, True, True] typed\r\n" in seen


def test_a_timeout_gives_the_stack_of_every_process(run):
    result = run(HANG, options=["--timeout=1"])
    assert_all_stacks_and_no_survivors(result.report)
    assert (result.status, result.errors) == (1, ["unexplained-failure"])


@pytest.mark.parametrize("send", [os.killpg, os.kill], ids=["terminal", "wheelguard alone"])
def test_ctrl_c_gives_the_stack_of_every_process(lab, send):
    command = [lab.environment() / "bin/python", lab.file("main.py", HANG)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True}
    with subprocess.Popen([*RUN, "--format=json", "--", *command], **options) as process:
        while not os.path.exists("ready"):
            time.sleep(0.01)
        send(process.pid, signal.SIGINT)
        report = json.load(process.stdout)
    assert process.returncode == 130
    assert_all_stacks_and_no_survivors(report)


def test_a_stopped_process_stays_stopped_until_it_is_continued(lab, tmp_path):
    script = """
        import os, signal, time
        if not (pid := os.fork()):
            os.kill(os.getpid(), signal.SIGSTOP)
            os._exit(7)
        assert os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1])
        time.sleep(0.1)
        assert os.waitpid(pid, os.WNOHANG) == (0, 0)
        os.kill(pid, signal.SIGCONT)
        assert os.waitpid(pid, 0)[1] == 7 << 8
    """
    watched = session(tmp_path, lab.environment() / "bin/python", lab.file("main.py", script))
    assert [journal.status for journal in watched.journals] == [0, 7]


def test_what_is_kept_does_not_grow_with_the_job(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("wheelguard.execution.command.waiting._SWEEP_SECONDS", 0.02)
    monkeypatch.setenv("LD_BIND_NOW", "1")  # a late first call keeps the repeats before it
    script = """
        import ctypes, os, sys, time
        for _ in range(int(sys.argv[1])):
            if not os.fork():
                os._exit(0)
            os.wait()
            for _ in range(1000):
                ctypes.CDLL("libm.so.6")["cos"]
        time.sleep(0.2)
    """
    command = lab.environment() / "bin/python", lab.file("main.py", script)
    short = session(tmp_path, *command, 2)
    long = session(tmp_path, *command, 20)
    assert [journal.duplicates for journal in long.journals] == [0, 0, 18]
    short_size = len(short.journals[0].whole_trace())
    long_size = len(long.journals[0].whole_trace())
    assert long_size < short_size + 100_000  # each round writes more than that
    assert len(long.journals[0].events) == len(short.journals[0].events)


def test_the_trace_is_trimmed_during_a_load_that_does_not_end(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("wheelguard.execution.command.waiting._SWEEP_SECONDS", 0.02)
    monkeypatch.setenv("LD_BIND_NOW", "1")
    source = """
        void *dlsym(void *, const char *); int usleep(int); void _exit(int);
        __attribute__((constructor)) void start(void) {
            for (int round = 0; round < 50000; round++) dlsym(0, "getpid");
            usleep(500000);
            _exit(0);
        }
    """
    script = f"import ctypes; ctypes.CDLL({str(lab.compile('libloop.so', source, '-ldl'))!r})"
    (journal,) = session(tmp_path, lab.environment() / "bin/python", "-c", script).journals
    assert journal.whole_trace().count(b"`getpid'") < 25_000


def test_the_start_and_the_end_of_the_command_are_logged(tmp_path, caplog):
    with caplog.at_level(logging.DEBUG, logger="wheelguard.execution"):
        watched = session(tmp_path, "sh", "-c", "exit 3")

    assert f"process {watched.pid} started: sh -c 'exit 3'" in caplog.text
    assert f"process {watched.pid} ended with status 3 after" in caplog.text


def test_a_timeout_also_ends_what_has_left_the_command(tmp_path):
    script = "(setsid sleep 60 & echo $! > orphan); sleep 60"
    assert session(tmp_path, "sh", "-c", script, timeout=0.3).stopped == "timeout"
    with open("orphan") as orphan:
        assert not is_alive(int(orphan.read()))


@pytest.fixture
def colon_in_tmpdir(tmp_path, monkeypatch):
    folder = tmp_path / "12:30"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return folder


def test_a_colon_in_tmpdir_hides_no_process(run, quiet_pair, colon_in_tmpdir):
    script = f"""
        import os, old, new
        assert os.environ["TMPDIR"] == {str(colon_in_tmpdir)!r}
        assert new.add(2, 3) == 5
    """
    assert run(script, *quiet_pair).errors == ["split-library"]


@pytest.mark.usefixtures("colon_in_tmpdir")
def test_a_colon_in_tmpdir_leaves_a_scratch_environment_on_the_path(lab, reported):
    probe = "import shutil, sys\nassert shutil.which('python') == sys.executable"
    result = reported("check", lab.wheel(lab.native("kit", "")), "--probe", lab.file("p.py", probe))
    assert (result.status, result.outcomes["kit"]) == (0, "ok")
