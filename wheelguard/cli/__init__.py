"""The command line. This is the one place that turns errors into messages and exit statuses."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from wheelguard.cli.interrupts import Interrupts
from wheelguard.errors import WheelguardError

INTERRUPTED = 130


def program() -> NoReturn:
    """The installed command. It skips Python's clean-up, which only frees millions of names."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # it was closed, and the next file would take its place
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
    status = INTERRUPTED
    with contextlib.suppress(KeyboardInterrupt, OSError):  # after the job, neither matters
        status = main()
        sys.stderr.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    interrupts = Interrupts()
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        finally:
            if interrupts.have_come:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        _say("interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # the reader has left; keep Python's last flush from complaining
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except (WheelguardError, OSError) as error:
        from wheelguard.formats.terminal import printable

        _say(f"error: {printable(str(error))}")
        return 2


def _run(argv: Sequence[str]) -> int:
    from wheelguard.cli.parser import parse

    arguments = parse(argv)
    from wheelguard.cli import commands
    from wheelguard.disk import naming_full_disk

    with naming_full_disk():  # whatever writes outside the temporary folder names its own place
        status: int = getattr(commands, arguments.command)(arguments)
    sys.stdout.flush()
    return status


def _say(message: str) -> None:
    with contextlib.suppress(OSError):  # the status must be right even if this disk is full too
        print(f"wheelguard: {message}", file=sys.stderr)
