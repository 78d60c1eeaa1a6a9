"""A guard and the pasted lines put back what the program had, whichever thread imports."""

import platform
from dataclasses import dataclass

import pytest

from tests.support.guards import LOAD_OLD_LOCALLY, guarded, runner
from tests.support.lab import module
from tests.support.specimens import gauge, split_pair
from wheelguard.actions import snippets
from wheelguard.actions.action import Hook
from wheelguard.actions.imports import BindDeeply, LoadLocally
from wheelguard.guard.migration import renewed_hooks

START = """
import ctypes, locale, os, resource, signal, sys, threading
libc, libm = ctypes.CDLL(None), ctypes.CDLL('libm.so.6')
libc.getenv.restype = ctypes.c_char_p
def native_handler():
    action = ctypes.create_string_buffer(256)
    libc.sigaction(signal.SIGUSR1, None, action)
    return action.raw[:8]
"""
#: FE_UPWARD and FE_TOWARDZERO.
UP, TO_ZERO = (0x400000, 0xC00000) if platform.machine() == "aarch64" else (0x800, 0xC00)


@dataclass(frozen=True)
class Setting:
    """A setting, with the source that gives it the program's value and the package's value."""

    kind: str
    name: str
    own: str
    changed: str
    reading: str


SETTINGS = [
    Setting(
        "floats-linux", "", f"libm.fesetround({UP})", f"libm.fesetround({TO_ZERO})",
        "libm.fegetround()",
    ),
    Setting(
        "signal", "SIGUSR1", "signal.signal(signal.SIGUSR1, print)",
        "libc.signal(signal.SIGUSR1, ctypes.c_void_p(1))",
        "native_handler(), signal.getsignal(signal.SIGUSR1)",
    ),
    Setting(
        "variable", "MODE", "os.environ['MODE'] = 'own'", "del os.environ['MODE']",
        "os.environ.get('MODE'), libc.getenv(b'MODE')",
    ),
    Setting(
        "limit", "RLIMIT_NOFILE", "resource.setrlimit(resource.RLIMIT_NOFILE, (100, 200))",
        "resource.setrlimit(resource.RLIMIT_NOFILE, (50, 150))",
        "resource.getrlimit(resource.RLIMIT_NOFILE)[0]",
    ),
]  # fmt: skip


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda setting: setting.kind)
@pytest.mark.parametrize("is_pasted", [False, True], ids=["guard", "pasted"])
def test_a_thread_gets_the_programs_own_setting_back(lab, setting, is_pasted):
    package = module("loud", START + setting.changed)
    snippet = snippets.around(f"restore-{setting.kind}", name=setting.name)
    if is_pasted:
        run = runner(lab.environment(package))
        lines = "\n".join(snippets.imports(["loud"], snippet.before, snippet.after))
    else:
        run = guarded(lab, [package], Hook("loud", snippet.before, snippet.after))
        lines = "import loud"
    program = f"""{START}{setting.own}
def work():
    before = {setting.reading}
    exec({lines!r}, {{}})
    print(before == ({setting.reading}))
threading.Thread(target=work).start()"""

    assert run(program) == ("True", "")


def test_a_handler_that_the_program_sets_during_a_threads_import_stays(lab):
    slow = module("loud", "import __main__\n__main__.began.set()\n__main__.is_set.wait()")
    snippet = snippets.around("restore-signal", name="SIGUSR1")
    run = guarded(lab, [slow], Hook("loud", snippet.before, snippet.after))
    program = f"""{START}began, is_set = threading.Event(), threading.Event()
thread = threading.Thread(target=__import__, args=['loud'])
thread.start(); began.wait()
signal.signal(signal.SIGUSR1, lambda *_: print('handled'))
is_set.set(); thread.join()
signal.raise_signal(signal.SIGUSR1)"""

    assert run(program) == ("handled", "")


@pytest.mark.parametrize("is_pasted", [False, True], ids=["guard", "pasted"])
def test_the_programs_own_global_flag_survives_a_package_that_restores_it(lab, is_pasted):
    source = "import os, sys\nown = sys.getdlopenflags()\n"
    source += "sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_LAZY)\nsys.setdlopenflags(own)"
    hooks = [] if is_pasted else [Hook("old", "load_locally('import', 'old')")]
    lines = LoadLocally("old", "import").code() if is_pasted else ["import old"]
    program = "import os, sys\nown = os.RTLD_GLOBAL | os.RTLD_NOW\nsys.setdlopenflags(own)\n"
    program += "\n".join(lines) + "\nprint(sys.getdlopenflags() == own)"

    assert guarded(lab, [module("old", source)], *hooks)(program) == ("True", "")


def test_the_end_of_one_fix_does_not_remove_another(lab):
    late = gauge(lab, "old", 1, "RTLD_GLOBAL")
    late.files["old/late.py"] = late.files["old/__init__.py"]
    late.files["old/__init__.py"] = ""
    packages = [late, module("deep", "import old")]
    run = guarded(lab, packages, LOAD_OLD_LOCALLY, *BindDeeply("deep", "ctypes").hooks())

    program = "import ctypes, deep, old.late; print(hasattr(ctypes.CDLL(None), 'old_level'))"
    assert run(program) == ("False", "")


def test_a_system_without_the_flags_still_imports(lab):
    old, _ = split_pair(lab)
    run = guarded(lab, [old], LOAD_OLD_LOCALLY, *BindDeeply("old", "ctypes").hooks())

    assert run("import os; del os.RTLD_GLOBAL, os.RTLD_DEEPBIND; import old") == ("", "")


def test_the_hooks_of_an_earlier_release_get_todays_source():
    reset = "ctypes.CDLL('libm.so.6').fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV"
    saving = "import ctypes, signal\n_SIGINT = signal.getsignal(signal.SIGINT) or signal.SIG_DFL"
    floats = snippets.around("restore-floats-linux")
    handler = snippets.around("restore-signal", name="SIGINT")

    assert renewed_hooks([Hook("a", "import ctypes", reset), Hook("b", saving)]) == (
        Hook("a", floats.before, floats.after),
        Hook("b", handler.before, handler.after),
    )


def test_a_probe_may_expect_its_child_to_die_of_a_user_signal(lab, check):
    probe = lab.file(
        "usr1.py",
        """
        import os, signal
        pid = os.fork()
        if not pid:
            signal.raise_signal(signal.SIGUSR1)
            os._exit(0)
        assert os.waitpid(pid, 0)[1]
        """,
    )

    assert check(gauge(lab, "quiet", 1), options=["--probe", probe]).status == 0
