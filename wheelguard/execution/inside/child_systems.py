"""What the child of ``check`` does in a different way on each system."""

from __future__ import annotations

import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wheelguard.execution.inside import wheelguard_os as system
else:
    import wheelguard_os as system

#: The audit events of the functions that start a program.
PROGRAM_START_EVENTS = {
    "subprocess.Popen",
    "_winapi.CreateProcess",
    "os.system",
    "os.spawn",
    "os.posix_spawn",
}
#: Where ``cminflt`` is in ``/proc/self/stat``, among the fields after the program's name.
CHILD_PAGE_FAULTS_FIELD = 8
#: A step may have no time limit, but faulthandler refuses a timer that is too long.
LONGEST_TIMER_SECONDS = 1e6


class PosixChild:
    """The child's work with only what every POSIX system has."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.programs_started = 0

    def prepare(self) -> None:
        """Get the process ready for its first step."""
        system.reset_signals()
        self.count_programs()

    def count_programs(self) -> None:
        """Count from now on the programs that Python starts."""

        def note(event: str, arguments: object) -> None:
            if event in PROGRAM_START_EVENTS:
                self.programs_started += 1

        if hasattr(sys, "addaudithook"):  # from 3.8 on
            sys.addaudithook(note)

    def descriptors_of(self, path: str) -> set[int]:
        """Find the descriptors through which the loader writes its trace."""
        return set()

    def watch_for_hangs(self, stacks: int) -> None:
        """Arrange that the Python stacks are written to a descriptor if a step hangs."""
        faulthandler.register(self.plan["stack_signal"], stacks)

    def restart_clock(self, stacks: int) -> None:
        """Note that a step begins."""

    def children_activity(self) -> object:
        """Return a value that changes when another program has run."""
        times = os.times()
        return self.programs_started, times.children_user, times.children_system


class LinuxChild(PosixChild):
    """The child's work on Linux, where it can read ``/proc``."""

    def prepare(self) -> None:
        system.reset_signals()

    def descriptors_of(self, path: str) -> set[int]:
        return system.descriptors_of(path)

    def watch_for_hangs(self, stacks: int) -> None:
        system.write_stacks_on(self.plan["stack_signal"], stacks)

    def children_activity(self) -> object:
        """Return the page faults of the child processes that have ended. Each program has some."""
        with open("/proc/self/stat", "rb") as file:
            # The program's name is in brackets, and may have spaces and brackets of its own.
            fields = file.read().rpartition(b")")[2].split()
        return fields[CHILD_PAGE_FAULTS_FIELD]


class WindowsChild(PosixChild):
    """The child's work on Windows. No signal can ask for a stack, so a timer writes the stack."""

    def prepare(self) -> None:
        self.count_programs()

    def watch_for_hangs(self, stacks: int) -> None:
        self.restart_clock(stacks)

    def restart_clock(self, stacks: int) -> None:
        os.ftruncate(stacks, 0)  # faulthandler also reports the faults that native code handles
        seconds = min(self.plan["timeout"], LONGEST_TIMER_SECONDS)
        faulthandler.dump_traceback_later(seconds, file=stacks)


#: By the value of ``facilities`` in the plan.
SYSTEMS = {"linux": LinuxChild, "posix": PosixChild, "windows": WindowsChild}


def loaded_images() -> list[str]:
    """List the native files of this process in load order. This loads ctypes, so call it last."""
    had_ctypes = "_ctypes" in sys.modules
    import ctypes

    libc = ctypes.CDLL(None)
    is_macos = hasattr(libc, "_dyld_image_count")
    names = dyld_image_names(libc) if is_macos else elf_image_names(libc)

    files = []
    for name in names[1:]:  # the first is the program
        if not name or b"/" not in name:
            continue
        file = os.fsdecode(name)
        # From here on, the files were loaded only to make this list.
        if not had_ctypes and os.path.basename(file).partition(".")[0] == "_ctypes":
            break
        files.append(file)
    return files


def dyld_image_names(libc: Any) -> list[bytes | None]:
    import ctypes

    libc._dyld_get_image_name.restype = ctypes.c_char_p
    return [libc._dyld_get_image_name(index) for index in range(libc._dyld_image_count())]


def elf_image_names(libc: Any) -> list[bytes | None]:
    import ctypes

    names = []

    def note(info: Any, size: int, data: object) -> int:
        names.append(info[1])  # dl_phdr_info starts with an address and the name
        return 0

    callback_type = ctypes.CFUNCTYPE(
        ctypes.c_int, ctypes.POINTER(ctypes.c_char_p), ctypes.c_size_t, ctypes.c_void_p
    )
    libc.dl_iterate_phdr(callback_type(note), None)
    return names
