"""Ask the operating system about this process, and set up its signals.

``signal`` imports ``enum`` and more, so this module uses the built-in ``_signal``.
"""

from __future__ import annotations

import faulthandler
import os
import sys
import time

#: qemu shifts the numbers of the real-time signals by fewer than this.
MOST_SIGNAL_SHIFT = 8
STANDARD_SIGNALS = range(1, 32)
# An idle thread spins for a moment before it sleeps.
SLEEP_CHECKS = 20
SLEEP_CHECK_SECONDS = 0.005
FLAG_NAMES = ("RTLD_LAZY", "RTLD_NOW", "RTLD_GLOBAL", "RTLD_DEEPBIND")


def file_size(path: str) -> int:
    """Return the size of a file, or 0 if it is missing."""
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def descriptors_of(path: str) -> set[int]:
    """Find the descriptors through which this process has a file open. This needs Linux."""
    real_path = os.path.realpath(path)
    return {
        int(name)
        for name in os.listdir("/proc/self/fd")
        if os.path.realpath(f"/proc/self/fd/{name}") == real_path
    }


def dlopen_flags() -> int:
    """Return the flags with which Python opens extension modules. Windows has none."""
    return sys.getdlopenflags() if os.name == "posix" else 0


def dlopen_flags_in_words() -> str:
    flags = sys.getdlopenflags()
    return " | ".join(name for name in FLAG_NAMES if flags & getattr(os, name, 0))


def reset_signals() -> None:
    """Undo what ``nohup`` or a background job has left, so that a probe runs as in a terminal."""
    signal = __import__("_signal")
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in STANDARD_SIGNALS:
        if number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python itself ignores these
            continue
        if signal.getsignal(number) == signal.SIG_IGN:
            handler = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
            signal.signal(number, handler)


def write_stacks_on(number: int, descriptor: int) -> None:
    """Have a real-time signal write the Python stacks, whether or not its sender is emulated."""
    for received in {number, emulated_number(number)}:
        faulthandler.register(received, descriptor)


def is_emulated(real_time_signal: int) -> bool:
    """Say whether qemu runs this process."""
    return emulated_number(real_time_signal) != real_time_signal


def emulated_number(kernel_number: int) -> int:
    """Return the number under which a real-time signal arrives. qemu shifts these by a few."""
    for candidate in range(kernel_number, kernel_number - MOST_SIGNAL_SHIFT, -1):
        if kernel_mask_when_blocking(candidate) & (1 << (kernel_number - 1)):
            return candidate
    return kernel_number


def kernel_mask_when_blocking(number: int) -> int:
    """Block a signal for a moment, and return the blocked signals by the kernel's own numbers."""
    signal = sys.modules["_signal"]
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    try:
        with open("/proc/self/status", "rb") as file:
            status = file.read()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)

    words = status.partition(b"SigBlk:")[2].split()
    return int(words[0], 16) if words else 0


def openmp_files_with_threads() -> list[str] | None:
    """Name the OpenMP runtimes in whose code threads sleep. Return None if Linux does not say."""
    try:
        mappings = openmp_mappings()
        if not mappings:
            return []
        addresses = sleeping_addresses()
    except (OSError, IndexError):
        return None
    if addresses is None:
        return None

    names = []
    for code_range, name in mappings:
        if any(address in code_range for address in addresses):
            names.append(name)
    return names


def openmp_mappings() -> list[tuple[range, str]]:
    """List the addresses and the file name of each mapping that may be an OpenMP runtime."""
    mappings = []
    with open("/proc/self/maps", errors="replace") as maps:
        for line in maps:
            if "omp" in line:
                name = line.rstrip().rpartition("/")[2]
                mappings.append((address_range(line.split()[0]), name))
    return mappings


def address_range(text: str) -> range:
    """Parse the first column of ``/proc/self/maps``."""
    start, _, end = text.partition("-")
    return range(int(start, 16), int(end, 16))


def sleeping_addresses() -> list[int] | None:
    """List the addresses at which the threads sleep. Return None if they would tell nothing."""
    threads = os.listdir("/proc/self/task")
    if len(threads) <= 1:
        return []
    if os.uname().machine != "x86_64":
        return None  # elsewhere a thread sleeps in the C library, whoever it belongs to

    addresses = []
    for thread in threads:
        address = sleeping_address(thread)
        if address is None:
            return None
        addresses.append(address)
    return addresses


def sleeping_address(thread: str) -> int | None:
    """Return the program counter of a thread once it sleeps, or None if it keeps running."""
    for _ in range(SLEEP_CHECKS):
        with open(f"/proc/self/task/{thread}/syscall") as file:
            last_word = file.read().split()[-1]
        if last_word != "running":
            return int(last_word, 16)
        time.sleep(SLEEP_CHECK_SECONDS)
    return None
