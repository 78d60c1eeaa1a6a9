"""The command line. This is the one place that turns errors into messages and exit statuses."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, TextIO

from wheelguard.cli.interrupts import Interrupts
from wheelguard.errors import WheelguardError

#: The exit status when the job could not be done.
FAILED = 2
#: The exit status after Ctrl-C: 128 + SIGINT, as a shell gives it.
INTERRUPTED = 130
#: These commands keep nearly all that they allocate, so frequent garbage collections would free
#: nothing. A check drops the records of its experiments, and so must collect sooner than a scan.
_ALLOCATIONS_BETWEEN_COLLECTIONS = {"scan": 2_000_000, "check": 200_000}


def program() -> NoReturn:
    """Run as the installed command, and exit without Python's slow and needless clean-up."""
    _open_closed_streams()
    status = INTERRUPTED
    # A late Ctrl-C or a failed flush must not replace the status with a traceback.
    with contextlib.suppress(KeyboardInterrupt, OSError):
        status = main()
        sys.stderr.flush()
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    words = sys.argv[1:] if argv is None else argv
    return with_error_handling(lambda: _run_command(words))


def with_error_handling(job: Callable[[], int]) -> int:
    """Return a job's exit status. An error or an interrupt becomes a message and a status."""
    interrupts = Interrupts()
    try:
        try:
            return job()
        finally:
            # The job may have swallowed the interrupt, or turned it into another error.
            if interrupts.was_received:
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        _print_message("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        # The reader has gone, so Python's last flush would fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except (WheelguardError, OSError) as error:
        from wheelguard.text.escapes import printable

        _print_message(f"error: {printable(str(error))}")
        return FAILED


def _run_command(argv: Sequence[str]) -> int:
    # This comes before the imports, which allocate much and free nothing.
    if argv and argv[0] in _ALLOCATIONS_BETWEEN_COLLECTIONS:
        gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS[argv[0]])

    # The imports come after the signal handlers, so that an early Ctrl-C gives no traceback.
    from wheelguard.cli.parser import parse

    arguments = parse(argv)

    # --help and bad arguments do not wait for this import.
    from wheelguard.cli.commands import run_command

    status = run_command(arguments)
    sys.stdout.flush()
    return status


def _open_closed_streams() -> None:
    """Connect each closed standard stream to the null device.

    Otherwise the next file that is opened would get the stream's descriptor.
    """
    if sys.stdin is None:
        sys.stdin = _open_null_device(descriptor=0, is_output=False)
    if sys.stdout is None:
        sys.stdout = _open_null_device(descriptor=1, is_output=True)
    if sys.stderr is None:
        sys.stderr = _open_null_device(descriptor=2, is_output=True)


def _open_null_device(*, descriptor: int, is_output: bool) -> TextIO:
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.set_inheritable(descriptor, True)
    return os.fdopen(descriptor, "w" if is_output else "r")


def _print_message(message: str) -> None:
    # The exit status must be right even if standard error is on a full disk.
    with contextlib.suppress(OSError):
        print(f"wheelguard: {message}", file=sys.stderr)
