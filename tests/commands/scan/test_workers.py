"""The pool of forked workers: what they inherit, who gets which task, and how they end."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from wheelguard.host.process_tree.linux import is_alive

#: A job in a process of its own, because pytest's process may have threads.
PROGRAM = """
import os, signal, sys, threading, time
from wheelguard.cli import with_error_handling
from wheelguard.commands.scan.backlog import WorkerTask
from wheelguard.commands.scan.workers import Workers, usable_cores
from wheelguard.errors import WheelguardError
from wheelguard.host.ticker import Ticker

def run(function, *rounds):
    workers = Workers(function, 2)
    try:
        assert workers.start()
        return [dict(workers.run(tasks)) for tasks in rounds]
    finally:
        workers.close()

def tasks(*arguments):
    return [WorkerTask(argument, {{str(argument): 1}}) for argument in arguments]

def job():
{body}
    return 0

sys.exit(with_error_handling(job))
"""
SLEEPING = """
    def sleep(number):
        open(f"{os.getpid()}.pid", "w").close()
        time.sleep(600)

    run(sleep, tasks(1, 2, 3))
"""


def command_for(body):
    source = PROGRAM.format(body=textwrap.indent(textwrap.dedent(body), "    "))
    return [sys.executable, "-W", "error", "-c", source]


def run_job(body):
    result = subprocess.run(
        command_for(body), capture_output=True, text=True, timeout=60, check=False
    )
    return result.returncode, result.stderr


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def sleeping(default_signals):
    """A job whose two workers are inside a long task, and the workers' ids."""
    with subprocess.Popen(
        command_for(SLEEPING), stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            wait_until(lambda: len(os.listdir()) == 2)
            yield process, [int(file.stem) for file in Path().iterdir()]
        finally:
            process.kill()


@pytest.mark.parametrize("on_child_exit", ["SIG_DFL", "SIG_IGN"])
def test_workers_inherit_what_cannot_be_sent(on_child_exit):
    body = f"""
        signal.signal(signal.SIGCHLD, signal.{on_child_exit})
        state = {{"lock": threading.Lock(), "factor": 7}}
        [results] = run(lambda number: number * state["factor"], tasks(1, 2, 3))
        assert results == {{0: 7, 1: 14, 2: 21}}
        assert threading.active_count() == 1
    """
    assert run_job(body) == (0, "")


def test_a_distribution_tends_to_stay_in_one_worker():
    body = """
        def name_worker(number):
            time.sleep(0.02)
            return os.getpid()

        # Another order, so that taking turns would not give the same workers by chance.
        shuffled = sorted(range(40), key=lambda number: number % 4)
        first, second = run(name_worker, tasks(*range(40)), tasks(*shuffled))
        stayed = [number for at, number in enumerate(shuffled) if second[at] == first[number]]
        assert len(set(first.values())) == 2
        assert len(stayed) >= 30, stayed
    """
    assert run_job(body) == (0, "")


def test_the_timer_of_the_progress_neither_prevents_nor_overlaps_a_fork():
    body = """
        cores = usable_cores()
        threads_at_fork = []
        os.register_at_fork(before=lambda: threads_at_fork.append(threading.active_count()))
        ticked = threading.Event()
        Ticker(ticked.set, 0.01).start()
        assert usable_cores() == cores
        run(abs, tasks(1, 2, 3))
        assert threads_at_fork == [1, 1]
        ticked.clear()
        assert ticked.wait(30)
    """
    assert run_job(body) == (0, "")


def test_an_error_in_a_worker_keeps_its_message():
    body = """
        def fail(number):
            raise WheelguardError("the disk is full")

        run(fail, tasks(1, 2, 3))
    """
    assert run_job(body) == (2, "wheelguard: error: the disk is full\n")


def test_a_dead_worker_gives_a_clear_error(sleeping):
    process, workers = sleeping
    os.kill(workers[0], signal.SIGKILL)

    assert process.wait(30) == 2
    assert process.stderr.read().startswith("wheelguard: error: a process of the scan was killed.")
    assert not any(is_alive(pid) for pid in workers)


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["parent", "group"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])
def test_an_interrupt_leaves_no_worker(sleeping, send, number):
    process, workers = sleeping
    send(process.pid, number)

    assert process.wait(30) == 130
    assert not any(is_alive(pid) for pid in workers)
    assert process.stderr.read() == "wheelguard: interrupted\n"


def test_workers_end_when_the_scan_is_killed(sleeping):
    process, workers = sleeping
    process.kill()

    wait_until(lambda: not any(is_alive(pid) for pid in workers))
