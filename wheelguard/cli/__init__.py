"""The command line. This is the one place that turns errors into messages and exit statuses."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from wheelguard.cli.parser import parse
from wheelguard.errors import WheelguardError

INTERRUPTED = 130


def program() -> NoReturn:
    """The installed command. It skips Python's clean-up, which only frees millions of names."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # it was closed, and the next file would take its place
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r"))
    status = main()
    sys.stderr.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    for each in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that no child or folder stays behind
        if signal.getsignal(each) == signal.SIG_DFL:
            signal.signal(each, signal.default_int_handler)
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        from wheelguard.cli import commands

        status: int = getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("wheelguard: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader has left; keep Python's last flush from complaining
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 2
    except (WheelguardError, OSError) as error:
        from wheelguard.formats.terminal import printable

        print(f"wheelguard: error: {printable(str(error))}", file=sys.stderr)
        return 2
    return status
