"""Read the settings that hold for a whole process, whether Python or native code has made them."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, TypeAlias

    #: The values by kind and name. ``records.StateChange`` lists the kinds.
    State: TypeAlias = dict[tuple[str, str], str]

# The operands have names, since the compiler would work out a sum of literals in advance.
ONE = 1.0
BELOW_PRECISION_OF_ONE = 2.0**-60
SMALLEST_NORMAL = sys.float_info.min

#: Large enough for ``fenv_t`` and for ``struct sigaction``.
STRUCT_BUFFER_SIZE = 256
#: The bits for the precision, in the second byte of the x87's control word.
X87_PRECISION_MASK = 0b11


def float_mode() -> str:
    """Find out by arithmetic how the processor treats tiny numbers, and how it rounds."""
    subnormal = SMALLEST_NORMAL / 4
    # One flag turns such results into zero, and another does so with such operands.
    if subnormal == 0 or subnormal * ONE == 0:
        return "flush-to-zero"
    if ONE + BELOW_PRECISION_OF_ONE == ONE == ONE - BELOW_PRECISION_OF_ONE:
        return "nearest"
    return "directed rounding"


def visible_state() -> State:
    """Read what Python can see without loading a file, which could hide a conflict."""
    state = {("floats", "mode"): float_mode()}
    if "_locale" not in sys.builtin_module_names:
        return state

    locale = __import__("_locale")
    if hasattr(locale, "nl_langinfo"):
        state["locale", "encoding"] = locale.nl_langinfo(locale.CODESET)
        state["locale", "decimal point"] = repr(locale.nl_langinfo(locale.RADIXCHAR))
    else:  # on Windows, the encoding of Python's files does not follow the C library's locale
        state["locale", "decimal point"] = repr(locale.localeconv()["decimal_point"])
    state["locale", "settings"] = locale.setlocale(locale.LC_ALL)
    return state


class WholeStateReader:
    """Reads all of the state. That takes ctypes, so only a run that inspects the state does it."""

    def __init__(self) -> None:
        # These load native code, so they must not be imported with this module.
        import ctypes
        import resource
        import signal

        self.ctypes = ctypes
        self.resource = resource
        self.signal = signal
        self.libc = ctypes.CDLL(None)
        self.buffer = ctypes.create_string_buffer(STRUCT_BUFFER_SIZE)

    def read(self) -> State:
        return {
            **visible_state(),
            **self.float_environment(),
            **self.c_variables(),
            **self.signals(),
            **self.file_settings(),
            **self.limits(),
        }

    def float_environment(self) -> State:
        precision = ""
        if os.uname().machine in ("x86_64", "i686"):
            self.libc.fegetenv(self.buffer)
            precision = str(self.buffer.raw[1] & X87_PRECISION_MASK)
        return {
            ("floats", "traps"): hex(self.libc.fegetexcept()),
            ("floats", "precision"): precision,
        }

    def c_variables(self) -> State:
        """Read the C library's variables, where they differ from ``os.environ``."""
        values = dict.fromkeys(os.environ, "(not set)")
        entries: Any = self.ctypes.POINTER(self.ctypes.c_char_p).in_dll(self.libc, "environ")
        if entries:  # clearenv leaves a null pointer
            for entry in entries:
                if entry is None:
                    break
                name, _, value = os.fsdecode(entry).partition("=")
                values[name] = value
        return {
            ("c-variable", name): value
            for name, value in values.items()
            if value != os.environ.get(name)
        }

    def signals(self) -> State:
        blocked = self.signal.pthread_sigmask(self.signal.SIG_BLOCK, [])
        # Most real-time signals have no name.
        blocked_names = [getattr(number, "name", str(number)) for number in blocked]
        state = {("blocked", ""): " ".join(sorted(blocked_names))}

        for number in self.signal.Signals:
            # All of Python's handlers share one native handler, so both kinds are read.
            self.libc.sigaction(number.value, None, self.buffer)
            native_handler = self.ctypes.c_void_p.from_buffer(self.buffer).value
            python_handler = self.signal.getsignal(number)
            state["signal", number.name] = f"{native_handler} {id(python_handler)}"
        return state

    def file_settings(self) -> State:
        mask = os.umask(0o077)  # the mask can be read only by setting it
        os.umask(mask)
        return {("folder", ""): os.readlink("/proc/self/cwd"), ("umask", ""): oct(mask)}

    def limits(self) -> State:
        state = {}
        for name, number in vars(self.resource).items():
            if name.startswith("RLIMIT_") and name != "RLIMIT_OFILE":  # another name for NOFILE
                soft_limit, _ = self.resource.getrlimit(number)
                state["limit", name] = "unlimited" if soft_limit < 0 else str(soft_limit)
        return state
