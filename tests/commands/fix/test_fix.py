"""`fix` on packages that really collide. uv installs its wheels, and a plain Python runs."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support import specimens
from tests.support.lab import module, site_packages
from tests.support.manual import ROOT, blocks
from tests.support.packages import FORKS, with_openmp, with_tls
from tests.support.specimens import split_pair, tally
from wheelguard.commands.fix import install_lines
from wheelguard.commands.selection import Selection
from wheelguard.model import Host
from wheelguard.text import toml

GUARD = "wheelguard_guard-1+h0-py3-none-any.whl"


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


def install(environment, folder="wheels"):
    wheels = Path(folder).glob("*.whl")
    uv("pip", "install", "--python", environment, "--no-deps", "--reinstall", *wheels)


def passes(environment, source):
    command = [environment / "bin/python", "-c", source]
    return not subprocess.run(command, capture_output=True, check=False).returncode


def words(result):
    return " ".join((result.out + result.err).split())


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def fix(cli):
    def run(environment, *arguments, folder="wheels"):
        return cli("fix", "--python", environment, "--wheel-dir", folder, *arguments)

    return run


@pytest.fixture
def index(lab, monkeypatch):
    """Offer some packages as an index would."""

    def offer(*packages):
        (folder := lab.folder / "index").mkdir(exist_ok=True)
        for package in packages:
            shutil.copy(lab.wheel(package), folder)
        monkeypatch.setenv("UV_FIND_LINKS", str(folder))
        return packages

    return offer


def with_printed_lines(project, printed):
    """Do to a pyproject.toml what the text says."""
    for sentence, lines in re.findall(r"(?m)^In \S+, (.*):\n((?: {4}.*\n)+)", printed):
        if "dependencies of [project]" in sentence:
            project = project.replace("dependencies = [", f"dependencies = [\n{lines}")
        else:
            project += lines
    return project


def test_the_manuals_path_for_a_uv_project(lab, cli, index):
    index(*split_pair(lab))
    file = Path("pyproject.toml")
    file.write_text('[project]\nname = "app"\nversion = "1"\ndependencies = ["old", "new"]\n')
    uv("sync", "--python", sys.executable)
    consoles = "".join(text for kind, text in blocks(ROOT / "docs/fix.md") if kind == "console")
    statuses = []
    for command, *shown in (each.splitlines() for each in re.split(r"(?m)^\$ ", consoles)[1:]):
        program, *arguments = shlex.split(command)
        if program == "uv":
            uv(*arguments)
            continue
        before = snapshot(Path(".venv"))
        statuses.append((result := cli(*arguments)).status)
        for line in shown:
            assert re.search(re.escape(" ".join(line.split())).replace("…", r"\w+"), words(result))
        assert snapshot(Path(".venv")) == before
        if arguments[0] == "fix":
            file.write_text(with_printed_lines(file.read_text(), result.out))
    assert statuses == [1, 0, 0, 0]

    Path("main.py").write_text(
        "import multiprocessing\ndef work():\n    import old, new\n    return new.add(2, 3)\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('spawn').Pool(1) as pool:\n"
        "        assert pool.apply(work) == work() == 5\n"
    )
    subprocess.run([".venv/bin/python", "main.py"], check=True)
    assert cli("scan", "uv.lock").status == 0
    assert cli("scan", "--format=json", "--output=known.json").status == 0
    uv("pip", "uninstall", "--python=.venv", "wheelguard-guard")
    assert cli("scan", "--baseline=known.json").status == cli("check", "--no-diagnose").status == 1


def test_an_installed_guard_is_renewed_kept_or_dropped(lab, cli, fix):
    old, new = split_pair(lab)
    environment = lab.environment(old, new, specimens.gauge(lab, "other", 1))
    assert fix(environment, "old", "new").status == 0
    install(environment)

    for targets in (["old", "new"], ["other"]):  # the second does not show the error
        result = fix(environment, *targets, folder="again")
        assert (result.status, Path("again").exists()) == (0, False)
        assert "nothing to fix: no errors with the installed guard" in words(result)

    def upgrade(package, version):
        package.version = version
        uv("pip", "install", "--python", environment, lab.wheel(package))

    upgrade(new, "2.0")
    stale = cli("scan", "--python", environment)
    assert (stale.status, "verified on new 1.0, but 2.0 is installed" in words(stale)) == (1, True)
    assert fix(environment, "old", "new", folder="renewed").status == 0
    install(environment, "renewed")
    assert cli("scan", "--python", environment).status == 0

    upgrade(tally(lab, "old", 1), "2.0")
    assert "you can remove wheelguard-guard" in words(fix(environment, "old", "new"))

    (site_packages(environment) / "wheelguard_guard/record.json").write_text("{}")
    assert "cannot be used" in words(cli("scan", "--python", environment))
    assert "is damaged" in words(fix(environment, "old", "new"))


def test_the_guard_acts_on_the_package_at_fault(lab, fix, cli):
    old, new = split_pair(lab)
    old.files["old/first.py"] = old.files["old/second.py"] = old.files["old/__init__.py"]
    old.files["old/__init__.py"] = ""
    environment = lab.environment(old, new, module("wrapper", "import old.first"))

    assert fix(environment, "wrapper", "new").status == 0
    install(environment)
    assert passes(environment, "import old.second, new")


def test_a_setting_is_restored_whoever_imports_the_package(lab, fix):
    source = "import sys, os\nsys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)"
    loud = specimens.extension(lab, "loud", then=source)
    check = "import sys, os\nassert not sys.getdlopenflags() & os.RTLD_GLOBAL"
    environment = lab.environment(loud, module("wrapper", "import loud"))

    result = fix(environment, "wrapper", "--probe", lab.file("mine.py", check))
    assert (result.status, "after importing loud" in words(result)) == (0, True)
    install(environment)
    assert passes(environment, f"import loud\n{check}")


def test_a_captured_library_is_loaded_first(lab, fix):
    environment = lab.environment(*specimens.capture_pair(lab))
    result = fix(environment)

    assert "verified load libtally.so.2 before hoarder or plain is imported" in words(result)
    assert not passes(environment, "import hoarder, plain")
    install(environment)
    assert passes(environment, "import hoarder, plain")


def test_a_fix_that_breaks_its_package_is_not_chosen(lab, fix, cli):
    needs_global = "assert ctypes.CDLL(None).old_add(1, 1) == 2"
    old = tally(lab, "old", 1, "RTLD_GLOBAL", then=needs_global)
    new = split_pair(lab)[1]
    environment = lab.environment(old, new)
    result = fix(environment)

    assert (result.status, "RTLD_GLOBAL turned off" in words(result)) == (0, False)
    install(environment)
    assert passes(environment, "import old, new")
    assert cli("scan", "--python", environment).status == 0
    # The order was verified for `new`, and says nothing about another victim.
    uv("pip", "install", "--python", environment, lab.wheel(tally(lab, "third", 2)))
    assert cli("scan", "--python", environment).status == 1


def test_a_repair_where_no_guard_is_enough(lab, fix, cli, index):
    environment = lab.environment(*(packages := specimens.hashed_pair(lab)))
    missing = fix(environment)
    assert (missing.status, "could not fetch a wheel of one==1.0" in words(missing)) == (1, True)

    index(*packages)
    result = fix(environment)
    assert (result.status, len(list(Path("wheels").iterdir()))) == (0, 1)
    install(environment)
    assert passes(environment, "import one, two")
    assert passes(environment, "import two, one")
    assert cli("scan", "--python", environment).status == 0


@pytest.mark.slow
def test_each_of_two_errors_gets_its_own_fix(lab, fix, index):
    environment = lab.environment(*index(*specimens.hashed_pair(lab), *split_pair(lab)))
    result = fix(environment)

    guard, repaired = result.out.split("Wrote ")[1:]
    assert re.findall(r"removes error.([\w-]+)", guard) == ["split-library"]
    assert re.findall(r"removes error.([\w-]+)", repaired) == ["soname-clash"]
    install(environment)
    assert passes(environment, "import one, old, two, new")


def test_repair_takes_a_name_and_refuses_a_namesake(lab, cli, index):
    old, _ = index(*split_pair(lab))
    assert cli("repair", lab.folder / "index" / lab.wheel(old).name, "--wheel-dir=file").status == 0
    assert cli("repair", "old==1.0", "--wheel-dir=pinned").status == 0
    assert [each.name for each in Path("pinned").iterdir()] == [lab.wheel(old).name]

    other = lab.environment(tally(lab, "old", 2))
    for name, message in (("old", "does not come from old-1.0"), ("absent", "could not fetch")):
        result = cli("repair", name, "--wheel-dir=out", "--python", other)
        assert (result.status, message in words(result)) == (2, True)
    assert not Path("out").exists()


def test_a_start_up_variable_is_only_printed(lab, fix):
    result = fix(lab.environment(with_tls(lab, "large", 4000)))

    assert (result.status, Path("wheels").exists()) == (1, False)
    assert "export GLIBC_TUNABLES=glibc.rtld.optional_static_tls=" in result.out


def test_the_other_errors_are_fixed_when_one_remains(lab, fix, cli):
    broken = module("broken", "import sys\nassert 'wheelguard-' in sys.prefix")  # a copy passes
    environment = lab.environment(*split_pair(lab), broken)
    result = fix(environment, "old", "new", "broken")

    assert result.status == 1
    assert words(result).startswith("partly fixed: 1 wheel for 1 error, and 1 error left")
    install(environment)
    assert passes(environment, "import old, new")


def test_the_standard_library_is_never_put_on_a_wheels_copy(lab, fix, cli):
    """The wheel has all of the system's libbz2 and one more function, under the same soname."""
    bz2 = pytest.importorskip("_bz2")
    needs = subprocess.run(["ldd", getattr(bz2, "__file__", "")], capture_output=True, check=False)
    if not (found := re.search(r"(libbz2\S+) => (\S+)", needs.stdout.decode())):
        pytest.skip("this Python's _bz2 uses no shared library")
    names = "CompressInit Compress CompressEnd DecompressInit Decompress DecompressEnd More"
    source = "".join(f"int BZ2_bz{name}(void) {{ return 0; }}" for name in names.split())
    user = "int BZ2_bzMore(void); int more(void) { return BZ2_bzMore(); }"
    package = lab.native("packer", user, lab.compile(found[1], source))
    environment = lab.environment()
    uv("pip", "install", "--python", environment, lab.wheel(package))
    moved = f"the standard library's _bz2 then runs on packer's {found[1]}"

    assert moved in words(cli("check", "bz2", "packer", "--python", environment))
    result = fix(environment, "bz2", "packer")
    assert (result.status, [each.name[:6] for each in Path("wheels").iterdir()]) == (0, ["packer"])
    install(environment)
    assert passes(environment, "import packer, bz2; assert bz2.decompress(bz2.compress(b'x'))")


@pytest.mark.slow
def test_openmps_threads_stop_before_a_fork(lab, fix):
    packages = with_openmp(lab, "starter", "lib.work()"), with_openmp(lab, "worker")
    environment, probe = lab.environment(*packages), lab.file("forks.py", FORKS)

    assert fix(environment, "--probe", probe).status == 0
    install(environment)
    assert passes(environment, f"import starter\n{probe.read_text()}")


def test_a_failure_that_no_copy_has_earns_no_wheel(lab, fix):
    """In a copy, any fix would seem to work."""
    only_here = "import sys\nassert 'wheelguard-' in sys.prefix or lib.add(2, 3) == 5"
    packages = tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2, then=only_here)
    result = fix(lab.environment(*packages), "--budget=60")

    assert (result.status, Path("wheels").exists()) == (1, False)
    assert "the failure does not come in a copy of the environment" in words(result)


def test_nothing_to_fix_and_bad_input(lab, fix):
    environment = lab.environment(*split_pair(lab), module("pure", ""))
    Path("taken").touch()
    Path("pyproject.toml").write_text(
        '[[tool.wheelguard.ignore]]\nrule = "split-library"\nreason = "Known."\n'
    )

    assert words(result := fix(environment)).startswith("nothing to fix")
    assert (result.status, Path("wheels").exists()) == (0, False)
    assert "is not a folder" in fix(environment, folder="taken/below").err
    assert fix(environment, "absent").status == fix(lab.environment()).status == 2


def test_the_setting_for_orders(lab, reported, cli):
    python = lab.environment(*split_pair(lab))
    table = '[tool.wheelguard]\norders = "given"\n'

    def status(settings, *options):
        Path("pyproject.toml").write_text(settings)
        return cli("check", "--python", python, "--no-diagnose", *options).status

    assert status(table + 'targets = ["new", "old"]') == 0
    assert status(table + 'targets = ["new", "old"]', "--orders=auto") == 1
    assert status(table + 'targets = ["old", "new"]') == status(table) == 1
    assert status(table.replace("given", "mine")) == 2


def test_an_error_with_a_verified_fix_mentions_the_command(lab, check):
    result = check(*split_pair(lab))
    [error] = result.findings("error")

    assert sum("wheelguard fix" in line for line in error["message"].splitlines()) == 1
    assert "hooks" not in json.dumps(result.report)


@pytest.mark.parametrize(
    ("files", "table"),
    [
        ({"uv.lock": "", "pyproject.toml": '[project]\ndependencies = ["X>1"]\n'}, "uv.sources"),
        ({"poetry.lock": "", "pyproject.toml": ""}, "poetry.dependencies"),
    ],
)
def test_the_lines_are_for_the_projects_tool_and_folder(files, table):
    Path("app").mkdir()
    for name, text in files.items():
        Path("app", name).write_text(text)
    wheels = [Path('a "b"', GUARD), Path("x-2-cp311-cp311-linux_x86_64.whl")]
    host = Host("python", "3.11.7", "glibc 2.36", "x86_64")
    steps = install_lines.instructions(wheels, Selection(python="app/.venv"), host, None)

    tool, key = table.split(".")
    entries = toml.loads("\n".join(steps[-2][1]))["tool"][tool][key]
    assert entries["wheelguard-guard"] == {"path": f'../a "b"/{GUARD}'}
    assert "python_version == '3.11'" in str(entries["x"])
    assert '"x",' not in steps[0][1]


def test_the_lines_for_a_workspace_and_for_hashes(monkeypatch):
    Path("member").mkdir()
    Path("uv.lock").touch()
    Path("pyproject.toml").write_text("[tool.uv.workspace]\n[tool.uv.sources]\n")
    Path("member/pyproject.toml").write_text('[project]\ndependencies = ["wheelguard-guard==1"]\n')
    monkeypatch.chdir("member")
    Path(GUARD).touch()
    host = Host("python", "3.11.7", "glibc 2.36", "x86_64")
    added, source, _ = install_lines.instructions(
        [Path(GUARD)], Selection(python="../.venv"), host, None
    )

    assert added[0].startswith("In pyproject.toml, add to the dependencies of [project], in place")
    assert source == (
        "In ../pyproject.toml, add to [tool.uv.sources]",
        [f'wheelguard-guard = {{ path = "member/{GUARD}" }}'],
    )
    Path("r.txt").write_text("old==1 --hash=sha256:00")
    chosen = Selection(requirement_files=["r.txt"])
    command, line = install_lines.instructions([Path(GUARD)], chosen, host, "env/bin/python")
    assert command[1][0].startswith("uv pip install --python env/bin/python")
    assert line[1][0].startswith(f"./{GUARD} --hash=sha256:e3b0c442")


def test_repair_asks_the_index_that_the_project_ties_a_package_to(lab, cli):
    (folder := Path("private/old")).mkdir(parents=True)
    shutil.copy(wheel := lab.wheel(split_pair(lab)[0]), folder)
    (folder / "index.html").write_text(f'<a href="{wheel.name}">{wheel.name}</a>')
    Path("pyproject.toml").write_text(
        '[project]\ndependencies = ["old"]\n[tool.uv.sources]\nold = { index = "own" }\n'
        '[[tool.uv.index]]\nname = "own"\nurl = "private"\nexplicit = true\n'
    )

    assert cli("repair", "old", "--wheel-dir=out").status == 0
    assert "does not apply" in cli("repair", "old; python_version < '3'", "--wheel-dir=out").err


# Makes the kernel refuse an executable stack, so that any glibc fails as release 2.41 does.
REFUSE_EXECUTABLE_STACK = """
#include <errno.h>
#include <stddef.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int refuse(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_GROWSDOWN, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof steps / sizeof *steps, steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}
"""


def test_an_executable_stack_is_repaired(lab, fix, index):
    strict = lab.native("strict", REFUSE_EXECUTABLE_STACK, then="assert lib.refuse() == 0")
    mine = lab.native("mine", "int x;", flags=["-Wl,-z,execstack"])
    mine.files["mine/__init__.py"] = f"import strict\n{mine.files['mine/__init__.py']}"
    environment = lab.environment(*index(strict, mine))
    if not passes(environment, "import strict"):
        pytest.skip("needs seccomp")
    assert not passes(environment, "import mine")

    result = fix(environment, "mine")

    assert result.status == 0, result.out
    assert "verified repair mine, so that it asks for no executable stack" in words(result)
    install(environment)
    assert passes(environment, "import mine")


def test_a_stale_lock_is_named_and_is_no_pass(lab, cli, index):
    index(tally(lab, "new", 2), tally(lab, "old", 1))
    project = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = '
    Path("pyproject.toml").write_text(project + '["new"]')
    uv("lock", "--python", sys.executable, "--no-index")
    assert cli("fix", "uv.lock", "--wheel-dir=wheels").status == 0

    Path("pyproject.toml").write_text(project + '["new", "old"]')
    result = cli("fix", "uv.lock", "--wheel-dir=wheels")

    assert result.status == 2
    assert words(result).startswith("incomplete: ")
    assert "uv.lock is out of date, so old was NOT checked. Run: uv lock" in words(result)
