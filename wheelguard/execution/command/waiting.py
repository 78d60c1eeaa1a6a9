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

from wheelguard.execution.command.journals import Journal, Journals
from wheelguard.execution.command.stop_requests import StopRequest, StopRequests
from wheelguard.host.process_tree.linux import ProcessTree, is_alive

Stopped = Literal["timeout", "interrupt"] | None
_POLL_SECONDS, _SWEEP_SECONDS, _STACK_SECONDS = 0.01, 1.0, 0.3
#: How long a command may clean up: after it last wrote something, and in all.
_IDLE_SECONDS, _MOST_SECONDS = 5.0, 120.0
#: A second Ctrl-C within this time ends the command.
_AGAIN_SECONDS = 5.0


@dataclass
class Waiter:
    """Waits for one run of a command."""

    tree: ProcessTree
    journals: Journals
    requests: StopRequests
    deadline: float
    #: The command may handle Ctrl-C or SIGHUP and go on. An experiment may not.
    may_go_on: bool
    #: When the command ended, or was asked to.
    ended_at: float = 0.0
    #: The journals of that moment, if it was stopped.
    seen: list[Journal] = field(default_factory=list)
    _last: StopRequest | None = None
    _last_ctrl_c: float = -math.inf

    def wait(self) -> Stopped:
        """Return when the command has ended, and say why if it did not end by itself."""
        while True:
            self._wait_for_news()
            self.ended_at = time.monotonic()
            if not self.requests.waiting:
                break
            if self._answer(self.requests.waiting.popleft()):
                return self._kill("interrupt")
        if self._ending() is None:
            self._take_stacks()
            self.tree.send(signal.SIGTERM)
            self._let_clean_up(time.monotonic() + _IDLE_SECONDS)
            return self._kill("timeout")
        if self._last and self._ending() in (-self._last.signal, 128 + self._last.signal):
            # It took long to react, perhaps in a native call. The stacks are still in the files.
            asked = {each.pid for each in self.seen if each.is_running}
            self.seen = [
                dataclasses.replace(each, is_running=each.is_running or each.pid in asked)
                for each in self.journals.collect()
            ]
            return self._kill("interrupt")
        return None

    def _wait_for_news(self) -> None:
        """Wait for a request, the end of the command, or the deadline."""
        began = time.monotonic()
        sweep_at = began + _SWEEP_SECONDS
        while not self.requests.waiting and self._ending() is None:
            if time.monotonic() > self.deadline:
                return
            if time.monotonic() > sweep_at:
                self.journals.sweep()
                sweep_at = time.monotonic() + _SWEEP_SECONDS
            # Each time that we wake, a job that fills all cores has to wait for one of its threads.
            time.sleep(min(_POLL_SECONDS + (time.monotonic() - began) / 50, _SWEEP_SECONDS / 4))

    def _answer(self, request: StopRequest) -> bool:
        """See that the command gets a request, and say whether the command is over."""
        self._last = request
        is_final = request.signal == signal.SIGTERM or not self.may_go_on
        if request.signal == signal.SIGINT and not is_final:
            self._last_ctrl_c = request.time
            _say(
                "Ctrl-C goes to the command. If the command ends now, or you press Ctrl-C again "
                f"within {_AGAIN_SECONDS:g} seconds, the report follows."
            )
        self.journals.is_interrupted = True
        has_reached = self._take_stacks()
        has_reached |= self.requests.went_to_group(request.signal) and not is_final
        if not has_reached:
            self._pass_on(request.signal, is_final=is_final)
        limit = time.monotonic() + _MOST_SECONDS
        self._let_clean_up(limit if is_final else min(limit, self.deadline))
        if is_final or any(map(self._insists, self._waiting())):
            return True
        if not (is_alive(self.tree.pid) or self._has_failed_by_itself(request)):
            return True
        self.journals.resume()
        return False

    def _has_failed_by_itself(self, request: StopRequest) -> bool:
        """Say whether the command went on after a request, and then crashed or raised."""
        if time.monotonic() < request.time + _IDLE_SECONDS or not (status := self._ending()):
            return False
        events = (event for each in self.journals.collect() for event in each.all("exception"))
        chains = (event["chain"] for event in events if "is_fatal" in event)
        stops = ("KeyboardInterrupt", "SystemExit")
        has_raised = any(not any(said.startswith(stops) for said, _ in each) for each in chains)
        return status != -request.signal and (status < 0 or has_raised)

    def _waiting(self) -> list[StopRequest]:
        return list(self.requests.waiting)  # a signal handler may add one at any moment

    def _insists(self, request: StopRequest) -> bool:
        return request.signal == signal.SIGINT and request.time < self._last_ctrl_c + _AGAIN_SECONDS

    def _take_stacks(self) -> bool:
        """Take the stacks and the journals, and say whether a process has had the request."""
        tracers = list(self.journals.tracers.values())
        for tracer in tracers:
            if not tracer.was_interrupted:
                tracer.ask_for_stack()
        time.sleep(_STACK_SECONDS)
        self.seen = self.journals.collect()
        return any(tracer.was_interrupted for tracer in tracers)

    def _pass_on(self, number: int, *, is_final: bool) -> None:
        """Send a signal that only wheelguard has got to those who would have got it."""
        if is_final:
            self.tree.send(number)
        elif number == signal.SIGINT:  # as a terminal does
            self.tree.send(number, group=os.getpgrp())
        else:  # a server tells its own workers to reload
            os.kill(self.tree.pid, number)

    def _let_clean_up(self, limit: float) -> None:
        """Wait for the command's end or the next request, for as long as the command writes."""
        written, active = self.tree.bytes_written(), time.monotonic()
        while is_alive(self.tree.pid) and not self.requests.waiting:
            time.sleep(2 * _POLL_SECONDS)
            if (now := self.tree.bytes_written()) != written:  # it may be saving a checkpoint
                written, active = now, time.monotonic()
            if time.monotonic() > min(active + _IDLE_SECONDS, limit):
                break

    def _kill(self, reason: Stopped) -> Stopped:
        killed, deadline = self.tree.kill(), time.monotonic() + _IDLE_SECONDS
        while any(map(is_alive, killed)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return reason

    def _ending(self) -> int | None:
        """Return the command's status, if it has ended. ``waitpid`` would take a traced signal."""
        change = os.waitid(os.P_PID, self.tree.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if change is None or change.si_code in (os.CLD_TRAPPED, os.CLD_STOPPED):
            return None
        return change.si_status if change.si_code == os.CLD_EXITED else -change.si_status


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        os.write(2, f"\nwheelguard: {message}\n".encode())
