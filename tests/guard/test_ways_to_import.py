"""The guard acts however a module is found, and makes no working import fail."""

import shutil
import sys
import zipfile

import pytest

from tests.support.guards import (
    LOAD_OLD_LOCALLY,
    guarded,
    python_id,
    pythons,
    runner,
    unpack_guard,
)
from tests.support.lab import Package, module, opens, site_packages
from tests.support.specimens import extension, gauge, split_pair
from wheelguard.actions import snippets
from wheelguard.actions.action import Hook
from wheelguard.guard.record import GuardFix

MARKS = Hook("one", "import sys; sys.is_guarded = True", "sys.is_guarded = False")
NEEDS_THE_MARK = "import sys\nassert sys.is_guarded\nprint('guarded')"

START = """
import importlib, importlib.machinery as machinery, importlib.util as util, os, runpy, sys
site = next(entry for entry in sys.path if entry.endswith("site-packages"))
file = os.path.join(site, "one.py")
def load(spec):
    one = sys.modules["one"] = util.module_from_spec(spec)
    spec.loader.exec_module(one)
    return one
class Finder:
    def find_spec(self, name, path=None, target=None):
        return machinery.ModuleSpec(name, self) if name == "one" else None
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        with open(file) as source:
            exec(source.read(), vars(module))
"""
LAZILY = "spec = util.find_spec('one'); spec.loader = util.LazyLoader(spec.loader); load(spec).sys"
WAYS = [
    "load(util.find_spec('one'))",
    LAZILY,
    "load(util.spec_from_file_location('one', file))",
    "load(machinery.PathFinder.find_spec('one'))",
    "sys.modules['one'] = type(sys)('one'); importlib.reload(sys.modules['one'])",
    "runpy.run_module('one')",
    "runpy.run_module('one', run_name='__main__', alter_sys=True)",
    "sys.meta_path.insert(0, Finder()); import one",
    f"sys.meta_path.insert(0, Finder()); {LAZILY}",
    "sys.path[:] = [os.path.join(site, 'elsewhere')]; import one",
    "sys.path.insert(0, os.path.join(site, 'one.zip')); import one",
]


@pytest.mark.parametrize("python", pythons(), ids=python_id)
def test_every_way_to_run_a_module_is_guarded(lab, python):
    files = {"one.py": NEEDS_THE_MARK, "elsewhere/one.py": NEEDS_THE_MARK}
    files["__editable__.app.pth"] = "import importlib.util\n"
    environment = lab.environment(Package("one", files), python=python)
    with zipfile.ZipFile(site_packages(environment) / "one.zip", "w") as archive:
        archive.writestr("one.py", NEEDS_THE_MARK)
    unpack_guard(lab, GuardFix("a fix", (MARKS,), (), {}), site_packages(environment))

    for way in WAYS:
        program = f"{START}{way}\nassert not sys.is_guarded"
        assert runner(environment)(program, "-Werror::RuntimeWarning") == ("guarded", ""), way


def test_the_start_file_alone_starts_a_guard_that_outlives_the_path(lab):
    environment = lab.environment(Package("one", {"elsewhere/one.py": NEEDS_THE_MARK}))
    site = site_packages(environment)
    unpack_guard(lab, GuardFix("a fix", (MARKS,), (), {}), site)
    (site / "wheelguard_guard.pth").unlink()
    entry_point = (site / "wheelguard_guard.start").read_text().strip()
    program = f"import pkgutil, sys; pkgutil.resolve_name({entry_point!r})()\n"
    program += f"sys.path[:] = [{str(site / 'elsewhere')!r}]; import one"

    assert runner(environment)(program) == ("guarded", "")


def test_an_extension_that_is_loaded_by_its_path_is_guarded(lab):
    core = extension(lab, "x").files["x/core.so"]
    flags = snippets.around("set-flags", change="| os.RTLD_GLOBAL")
    run = guarded(lab, [], Hook("core", flags.before, flags.after))
    program = f"{START}load(util.spec_from_file_location('core', {str(core)!r}))\n"

    assert run(f"{program}import ctypes; ctypes.CDLL(None).PyInit_core") == ("", "")


def test_a_module_that_runs_as_the_main_program_loads_locally(lab):
    library = lab.compile("libold.so", "int old_level;")
    source = opens("libold.so", "RTLD_GLOBAL", "print(hasattr(ctypes.CDLL(None), 'old_level'))")
    run = guarded(lab, [Package("old", {"old.py": source, "libold.so": library})], LOAD_OLD_LOCALLY)

    assert run("", "-m", "old") == ("False", "")


def test_a_guarded_module_cannot_tell_that_it_is_guarded(lab):
    warning = "import warnings\nwarnings.warn('old', DeprecationWarning, stacklevel=2)"
    run = guarded(lab, [module("one", warning)], MARKS)
    program = f"""{START}
assert type(util.find_spec('one').loader) is machinery.SourceFileLoader
import one
assert vars(one.__loader__) == dict(name='one', path=one.__file__)"""

    assert run(program, "-Werror", "-Wignore:::__main__") == ("", "")


def test_the_guards_of_two_site_folders_both_act(lab):
    other = lab.folder / "other"
    unpack_guard(lab, GuardFix("a fix", (Hook("two", "print('fix')"),), (), {}), other)
    link = Package("link", {"z.pth": f"import site; site.addsitedir({str(other)!r})\n"})
    run = guarded(lab, [module("one", NEEDS_THE_MARK), module("two", ""), link], MARKS)

    assert run("import one, two")[0].split() == ["guarded", "fix", "fix"]


def test_an_import_goes_on_when_the_guards_files_are_gone(lab):
    environment = lab.environment(module("one", "print(1)"))
    unpack_guard(lab, GuardFix("a fix", (MARKS,), (), {}), site_packages(environment))
    (site_packages(environment) / "wheelguard_guard/verified_fixes.py").unlink()

    printed, warned = runner(environment)("import one")
    assert printed == "1"
    assert "could not apply its fixes" in warned


def test_an_import_goes_on_when_the_module_that_comes_first_exits(lab):
    packages = [module("one", "print(1)"), module("first", "raise SystemExit(3)")]

    assert guarded(lab, packages, Hook("one", "import_first('first')"))("import one")[0] == "1"


def test_a_library_is_found_after_its_folder_has_left_the_path(lab):
    packages = [gauge(lab, "other", 1), Package("one", {"elsewhere/one.py": ""})]
    hook = Hook("one", "import ctypes; print(ctypes.CDLL(installed_file('other/libother.so')))")
    program = f"{START}sys.path[sys.path.index(site)] += '/elsewhere'; import one"

    assert "other/libother.so" in guarded(lab, packages, hook)(program)[0]


@pytest.mark.parametrize(("platform", "status"), [(sys.platform, 0), ("win32", 1)])
def test_a_fix_counts_only_on_the_system_where_it_was_verified(lab, cli, platform, status):
    environment = lab.environment(*split_pair(lab))
    hook = Hook("old", "import_first('new')")
    releases = {"old": "1.0", "new": "1.0"}
    fix = GuardFix("an order", (hook,), (), releases, orders=(("new", "old"),), platform=platform)
    unpack_guard(lab, fix, site_packages(environment))

    is_applied, _ = runner(environment)("import old, sys; print('new' in sys.modules)")
    assert is_applied == str(status == 0)
    assert cli("scan", "--python", environment).status == status


@pytest.mark.slow
def test_pip_builds_a_project_whose_build_imports_the_guarded_package(lab):
    old, new = split_pair(lab)
    built = lab.wheel(module("app", ""), tag="py3-none-any")
    index = lab.wheel(old, tag="py3-none-any").parent
    project = lab.file(
        "pyproject.toml",
        '[build-system]\nrequires = ["old"]\nbuild-backend = "back"\nbackend-path = ["."]\n',
    ).parent
    shutil.copy(built, project)
    (project / "back.py").write_text(
        "import old, shutil\n"
        "def build_wheel(folder, *more, **named):\n"
        f"    shutil.copy({built.name!r}, folder)\n"
        f"    return {built.name!r}\n"
    )
    pip = pytest.importorskip("pip")
    run = guarded(lab, [old, new], LOAD_OLD_LOCALLY)
    arguments = ["pip", "wheel", "--no-index", "--no-cache-dir", "-f", str(index), str(project)]
    script = f"{pip.__path__[0]}/__pip-runner__.py"
    program = f"import runpy, sys; sys.argv = {arguments}\n"
    program += f"runpy.run_path({script!r}, run_name='__main__')"

    assert "Successfully built app" in run(program)[0]
