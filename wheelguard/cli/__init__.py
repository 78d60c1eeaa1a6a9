"""The command line. This is the one place that turns errors into messages and exit statuses."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from wheelguard.cli.interrupts import Interrupts
from wheelguard.errors import WheelguardError

INTERRUPTED = 130


def program() -> NoReturn:
    """Run as the installed command, and exit without Python's slow and needless clean-up."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # closed: the next file opened would get this descriptor
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
    status = INTERRUPTED
    with contextlib.suppress(KeyboardInterrupt, OSError):  # these cannot change the result now
        status = main()
        sys.stderr.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    return with_error_handling(lambda: _run(sys.argv[1:] if argv is None else argv))


def with_error_handling(job: Callable[[], int]) -> int:
    """Return a job's exit status. An error or an interrupt becomes a message and a status."""
    interrupts = Interrupts()
    try:
        try:
            return job()
        finally:
            if interrupts.was_received:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        _say("interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # the reader has gone, so Python's last flush would fail too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except (WheelguardError, OSError) as error:
        from wheelguard.text.escapes import printable

        _say(f"error: {printable(str(error))}")
        return 2


def _run(argv: Sequence[str]) -> int:
    from wheelguard.cli.parser import parse

    arguments = parse(argv)
    from wheelguard.cli import commands
    from wheelguard.host.disk import reporting_full_disk

    with reporting_full_disk():  # code that writes outside the temporary folder names its own path
        status: int = getattr(commands, arguments.command)(arguments)
    sys.stdout.flush()
    return status


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # the status must be right even if this disk is full too
        print(f"wheelguard: {message}", file=sys.stderr)
