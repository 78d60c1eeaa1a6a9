"""Wait for the command to end, and stop it when the time is up or the user insists."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import signal
import time
from dataclasses import dataclass, field
from typing import Literal

from wheelguard.execution.command.journals import Journal, JournalStore
from wheelguard.execution.command.relay import STDERR
from wheelguard.execution.command.stop_requests import StopRequest, StopRequests
from wheelguard.execution.events import Event
from wheelguard.host.process_tree.linux import ProcessTree, is_alive
from wheelguard.host.sleeping import sleep_while_alive

StopReason = Literal["timeout", "interrupt"]
#: For a program that a signal has killed, a shell's status is this number plus the signal.
SHELL_SIGNAL_OFFSET = 128

_POLL_SECONDS = 0.01
#: The pause between two polls grows by this share of the time that has passed.
_POLL_GROWTH = 0.02
_CLEANUP_POLL_SECONDS = 0.02
_SWEEP_SECONDS = 1.0
#: However long the job runs, it is polled at least this often between two sweeps.
_POLLS_PER_SWEEP = 4
#: How long the processes get to write their stacks.
_STACK_SECONDS = 0.3
# How long a command may clean up: after it last wrote something, and in all.
_IDLE_SECONDS = 5.0
_MOST_CLEANUP_SECONDS = 120.0
#: A second Ctrl-C within this time ends the command.
_SECOND_CTRL_C_SECONDS = 5.0


@dataclass
class CommandWaiter:
    """Waits for one run of a command, and handles the requests to stop it."""

    tree: ProcessTree
    journals: JournalStore
    requests: StopRequests
    deadline: float
    #: The command may handle Ctrl-C or SIGHUP and go on. An experiment may not.
    may_go_on: bool
    #: When the command ended, or was asked to.
    ended_at: float = 0.0
    #: The journals as they were when the command was last asked to stop.
    journals_at_stop: list[Journal] = field(default_factory=list)
    _last_request: StopRequest | None = None
    _last_ctrl_c_time: float = -math.inf

    def wait(self) -> StopReason | None:
        """Return when the command has ended, and say why if it did not end by itself."""
        while True:
            self._wait_for_request_or_end()
            self.ended_at = time.monotonic()
            if not self.requests.pending:
                break
            is_over = self._handle_request(self.requests.pending.popleft())
            if is_over:
                self._kill_all()
                return "interrupt"

        status = self._exit_status()
        if status is None:
            self._stop_at_deadline()
            return "timeout"
        if self._died_of_last_request(status):
            self._update_journals_at_stop()
            self._kill_all()
            return "interrupt"
        return None

    def _wait_for_request_or_end(self) -> None:
        """Wait for a request, the end of the command, or the deadline."""
        began = time.monotonic()
        next_sweep = began + _SWEEP_SECONDS
        while not self.requests.pending and self._exit_status() is None:
            if time.monotonic() > self.deadline:
                return
            self.journals.look_at_forks()
            if time.monotonic() > next_sweep:
                self.journals.sweep()
                next_sweep = time.monotonic() + _SWEEP_SECONDS

            # Each time that we wake, a job that fills all cores has to wait for one of its threads.
            # So we poll less often as the job goes on.
            pause = _POLL_SECONDS + _POLL_GROWTH * (time.monotonic() - began)
            sleep_while_alive(self.tree.pid, min(pause, _SWEEP_SECONDS / _POLLS_PER_SWEEP))

    def _stop_at_deadline(self) -> None:
        self._take_stacks()
        self.tree.send(signal.SIGTERM)
        self._let_clean_up(time.monotonic() + _IDLE_SECONDS)
        self._kill_all()

    def _died_of_last_request(self, status: int) -> bool:
        """Say whether the command seemed to go on after a request, but then died of that signal."""
        if self._last_request is None:
            return False
        number = self._last_request.signal
        return status in (-number, SHELL_SIGNAL_OFFSET + number)

    def _update_journals_at_stop(self) -> None:
        """Read the journals again after a command took long to stop, perhaps in a native call.

        The stacks from the time of the request are still in the files.
        """
        were_running = {journal.pid for journal in self.journals_at_stop if journal.is_running}
        self.journals_at_stop = []
        for journal in self.journals.collect():
            is_running = journal.is_running or journal.pid in were_running
            self.journals_at_stop.append(dataclasses.replace(journal, is_running=is_running))

    def _handle_request(self, request: StopRequest) -> bool:
        """See that the command gets a request, and say whether the command is over."""
        self._last_request = request
        self.journals.is_interrupted = True
        if request.signal == signal.SIGTERM or not self.may_go_on:
            self._stop_for_good(request)
            return True

        self._offer_to_command(request)
        if any(self._is_second_ctrl_c(later) for later in self.requests.snapshot()):
            return True
        if is_alive(self.tree.pid) or self._has_failed_by_itself(request):
            self.journals.resume()
            return False
        return True

    def _stop_for_good(self, request: StopRequest) -> None:
        """Send a request to every process of the command, and let the command clean up."""
        was_traced = self._take_stacks()
        if not was_traced:
            self.tree.send(request.signal)
        self._let_clean_up(time.monotonic() + _MOST_CLEANUP_SECONDS)

    def _offer_to_command(self, request: StopRequest) -> None:
        """See that the command gets Ctrl-C or SIGHUP exactly once, and give it time to react."""
        if request.signal == signal.SIGINT:
            self._last_ctrl_c_time = request.time
            _tell_user(
                "Ctrl-C goes to the command. If the command ends now, or you press Ctrl-C again "
                f"within {_SECOND_CTRL_C_SECONDS:g} seconds, the report follows."
            )

        was_traced = self._take_stacks()
        went_to_group = self.requests.went_to_group(request.signal)
        if not was_traced and not went_to_group:
            if request.signal == signal.SIGINT:  # as a terminal does
                self.tree.send(request.signal, group=os.getpgrp())
            else:  # a server tells its own workers to reload
                os.kill(self.tree.pid, request.signal)
        self._let_clean_up(min(time.monotonic() + _MOST_CLEANUP_SECONDS, self.deadline))

    def _is_second_ctrl_c(self, request: StopRequest) -> bool:
        if request.signal != signal.SIGINT:
            return False
        return request.time < self._last_ctrl_c_time + _SECOND_CTRL_C_SECONDS

    def _has_failed_by_itself(self, request: StopRequest) -> bool:
        """Say whether the command went on after a request, and then crashed or raised."""
        # An end so soon after the request is the command's answer to it.
        if time.monotonic() < request.time + _IDLE_SECONDS:
            return False
        status = self._exit_status()
        if not status or status == -request.signal:
            return False
        if status < 0:
            return True

        for journal in self.journals.collect():
            if any(_is_fatal_error(event) for event in journal.all("exception")):
                return True
        return False

    def _take_stacks(self) -> bool:
        """Save the stacks and the journals, and say whether a tracer has seen an interrupt."""
        # Saving the journals drops the tracers of the processes that have ended.
        tracers = list(self.journals.tracers.values())
        for tracer in tracers:
            if not tracer.was_interrupted:  # then the tracer has already asked
                tracer.ask_for_stack()
        time.sleep(_STACK_SECONDS)
        self.journals_at_stop = self.journals.collect()
        return any(tracer.was_interrupted for tracer in tracers)

    def _let_clean_up(self, limit: float) -> None:
        """Wait for the command's end or the next request, for as long as the command writes."""
        last_count = self.tree.bytes_written()
        last_write_time = time.monotonic()
        while is_alive(self.tree.pid) and not self.requests.pending:
            time.sleep(_CLEANUP_POLL_SECONDS)
            count = self.tree.bytes_written()
            if count != last_count:  # the command may be saving a checkpoint
                last_count = count
                last_write_time = time.monotonic()
            if time.monotonic() > min(last_write_time + _IDLE_SECONDS, limit):
                break

    def _kill_all(self) -> None:
        killed = self.tree.kill()
        deadline = time.monotonic() + _IDLE_SECONDS
        while any(is_alive(pid) for pid in killed) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _exit_status(self) -> int | None:
        """Return the command's status, if it has ended. ``waitpid`` would take a traced signal."""
        change = os.waitid(os.P_PID, self.tree.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if change is None or change.si_code in (os.CLD_TRAPPED, os.CLD_STOPPED):
            return None
        return change.si_status if change.si_code == os.CLD_EXITED else -change.si_status


def _is_fatal_error(event: Event) -> bool:
    """Say whether an exception ended a process, and did not come from a wish to stop."""
    if "is_fatal" not in event:
        return False
    messages = [message for message, _ in event["chain"]]
    return not any(message.startswith(("KeyboardInterrupt", "SystemExit")) for message in messages)


def _tell_user(message: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        os.write(STDERR, f"\nwheelguard: {message}\n".encode())
