"""Under `run`, a program that handles Ctrl-C or SIGHUP and goes on is left alone."""

import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("default_signals")
NOTICE = "press Ctrl-C again within"
#: Counts its signals, and answers each line of input with the count.
COUNTER = """
    import os, signal, sys
    got = []
    def handle(number, frame):
        got.append(number)
        os.write(1, b"handled\\n")
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, handle)
    def serve():
        os.write(1, b"ready\\n")
        while (line := input()) == "count":
            print("count is", len(got), flush=True)
        exec(line)
    serve()
"""


class Terminal:
    """`wheelguard run` as the foreground job of a real terminal."""

    def __init__(self, process, keyboard):
        self.process = process
        self.keyboard = keyboard
        self.unread = ""

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def expect(self, *texts):
        """Read until all the texts have come, in any order."""
        while not all(text in self.unread for text in texts):
            assert select.select([self.keyboard], [], [], 30)[0], self.unread
            self.unread += os.read(self.keyboard, 4096).decode()
        end = max(self.unread.index(text) + len(text) for text in texts)
        self.unread = self.unread[end:]

    def end(self):
        with contextlib.suppress(OSError):
            while select.select([self.keyboard], [], [], 60)[0] and os.read(self.keyboard, 4096):
                pass
        return self.process.wait(60), json.loads(Path("report.json").read_text())


def kill_if_running(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def terminal(lab):
    """Start a script. The five seconds are shortened, and `resumed` shows when they are over."""
    with contextlib.ExitStack() as stack:

        def start(script, *options, seconds=0.2, through=()):
            program = (
                "import os, sys; from wheelguard.cli import program\n"
                "from wheelguard.execution.command import journals, waiting\n"
                f"waiting._IDLE_SECONDS = waiting._SECOND_CTRL_C_SECONDS = {seconds}\n"
                "store = journals.JournalStore\n"
                "real = store.resume\n"
                "store.resume = lambda self: (real(self), os.write(2, b'resumed'))\n"
                "program()"
            )
            command = [*through, lab.environment() / "bin/python", lab.file("main.py", script)]
            arguments = ["run", "--format=json", "--output=report.json", *options, "--", *command]
            outer, inner = pty.openpty()
            stack.callback(os.close, outer)
            process = subprocess.Popen(
                [sys.executable, "-c", program, *arguments],
                stdin=inner,
                stdout=inner,
                stderr=inner,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
            )
            os.close(inner)
            stack.enter_context(process)
            stack.callback(kill_if_running, process)
            return Terminal(process, outer)

        yield start


def test_a_pdb_session_goes_on_after_ctrl_c(terminal):
    session = terminal("answer = 6\nbreakpoint()\nprint('the end')")
    session.expect("(Pdb)")
    for _ in range(2):
        session.type("\x03")
        session.expect(NOTICE, "KeyboardInterrupt", "(Pdb)", "resumed")
    session.type("p answer * 7\n")
    session.expect("42")
    session.type("continue\n")
    session.expect("the end")
    status, report = session.end()
    assert (status, report["verdict"], report["findings"]) == (0, "clean", [])


@pytest.mark.parametrize(
    ("send", "number", "through"),
    [
        (os.killpg, signal.SIGHUP, ()),
        (os.kill, signal.SIGHUP, ()),
        (os.kill, signal.SIGINT, ()),
        (os.killpg, signal.SIGINT, ("env", "-u", "PYTHONPATH")),  # so that it has no tracer
    ],
)
def test_a_handled_signal_comes_once_and_hides_no_later_failure(terminal, send, number, through):
    session = terminal(COUNTER, through=through)
    session.expect("ready")
    send(session.process.pid, number)
    session.expect("handled", "resumed")
    session.type("count\n")
    session.expect("count is 1")
    session.type("1 / 0\n")
    status, report = session.end()
    assert status == 1
    assert "ZeroDivisionError" in report["findings"][0]["message"]


@pytest.mark.parametrize(
    ("then", "options", "status"),
    [
        ("\x03", [], 130),
        ("sys.exit(0)\n", [], 130),
        ("sys.exit(7)\n", ["--pass-status"], 7),
        pytest.param("\x03", ["--pass-status"], 130, marks=pytest.mark.slow),
    ],
)
def test_the_report_follows_a_second_ctrl_c_or_the_commands_end(terminal, then, options, status):
    session = terminal(COUNTER, *options, seconds=60)
    session.expect("ready")
    session.type("\x03")
    session.expect(NOTICE, "handled")
    session.type(then)
    ended, report = session.end()
    assert ended == status
    assert "in serve" in report["runs"][0]["stack"]
    assert "main.py was stopped at" in report["findings"][0]["message"]


def test_a_command_that_dies_of_ctrl_c_much_later_was_interrupted(terminal):
    session = terminal(COUNTER)
    session.expect("ready")
    session.type("\x03")
    session.expect("handled", "resumed")
    session.type("raise KeyboardInterrupt\n")
    status, report = session.end()
    assert status == 130
    assert "main.py was stopped at" in report["findings"][0]["message"]


@pytest.mark.slow
def test_a_command_that_keeps_logging_after_a_signal_has_its_failure_explained(terminal):
    session = terminal(COUNTER, seconds=2)
    session.expect("ready")
    os.kill(session.process.pid, signal.SIGHUP)
    session.expect("handled")
    log = "[(open('log', 'a').write('x'), __import__('time').sleep(0.1)) for _ in range(30)]"
    session.type(f"{log}; 1 / 0\n")
    status, report = session.end()
    assert status == 1
    assert "ZeroDivisionError" in report["findings"][0]["message"]


def test_sigterm_still_ends_a_command_that_goes_on(terminal):
    session = terminal("import signal; signal.signal(15, signal.SIG_IGN); input('ready')")
    session.expect("ready")
    session.process.terminate()
    status, report = session.end()
    assert (status, report["runs"][0]["outcome"]) == (130, "timeout")


@pytest.mark.slow
def test_the_time_limit_holds_after_a_handled_signal(terminal):
    session = terminal(COUNTER, "--timeout=3", seconds=60)
    session.expect("ready")
    session.process.send_signal(signal.SIGHUP)
    status, report = session.end()
    assert status == 1
    assert "still running after" in report["findings"][0]["message"]


def in_background(*arguments):
    """Run wheelguard as `nohup wheelguard ... &` in a script does."""
    command = ["sh", "-c", 'trap "" INT HUP; exec "$@"', "-", sys.executable, "-m", "wheelguard"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, check=False)


def test_a_command_inherits_ignored_signals_and_a_probe_does_not(lab):
    python = lab.environment(lab.native("kit", "")) / "bin/python"
    start = "from signal import *\nfound = getsignal(SIGINT), getsignal(SIGHUP)\n"
    ran = in_background("run", "--", python, "-c", start + "assert found == (SIG_IGN, SIG_IGN)")
    assert ran.returncode == 0, ran.stderr
    probe = lab.file("mine.py", start + "assert found == (default_int_handler, SIG_DFL)")
    checked = in_background("check", "kit", "--python", python, "--probe", probe)
    assert checked.returncode == 0, checked.stdout
