"""The one line for all missing system libraries, and its trial with a local apt repository."""

import hashlib
import shutil
import subprocess
from ctypes.util import find_library
from pathlib import Path

import pytest

from tests.support.lab import Package, module, opens
from tests.support.results import claims, statuses
from wheelguard.system.os_release import OsRelease
from wheelguard.system.package_managers import APT, managers_of

# Debian has these libraries, and hardly any machine does.
CDAUDIO = "libcdaudio.so.1"
MAD = "libmad.so.0"
LINE = "apt-get install --no-install-recommends libcdaudio1 libmad0"

pytestmark = pytest.mark.skipif(
    not shutil.which("apt-get")
    or managers_of(OsRelease.parse(Path("/etc/os-release").read_bytes())) != (APT,)
    or bool(find_library("cdaudio") or find_library("mad")),
    reason="needs a system with apt, and without libcdaudio and libmad",
)


class Repository:
    """A folder of packages, which is apt's only source. apt has no lists, as in a slim image."""

    def __init__(self, folder):
        self.folder = folder
        self.host = folder / "host"
        for name in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "var/lib/dpkg"):
            (self.host / name).mkdir(parents=True)
        (self.host / "var/lib/dpkg/status").touch()
        (self.host / "etc/apt/sources.list").write_text(f"deb [trusted=yes] file:{folder} ./\n")
        hook = f'APT::Update::Post-Invoke {{ "touch {self.host}/hook-has-run"; }};\n'
        (self.host / "etc/apt/apt.conf.d/hook").write_text(hook)
        self.configuration = folder / "apt.conf"
        self.configuration.write_text(f'Dir "{self.host}";\n')
        (folder / "Packages").touch()

    def add(self, name, library, *, folder="usr/lib", depends=""):
        control = f"Package: {name}\nVersion: 1\nArchitecture: all\nMaintainer: a\nDescription: a\n"
        if depends:
            control += f"Depends: {depends}\n"
        tree = self.folder / name
        (tree / folder).mkdir(parents=True)
        shutil.copy(library, tree / folder / f"{library.name}.0")
        (tree / folder / library.name).symlink_to(f"{library.name}.0")
        (tree / "DEBIAN").mkdir(mode=0o755)
        (tree / "DEBIAN/control").write_text(control)
        archive = self.folder / f"{name}_1_all.deb"
        subprocess.run(["dpkg-deb", "--build", tree, archive], check=True, capture_output=True)
        data = archive.read_bytes()
        with (self.folder / "Packages").open("a") as index:
            index.write(f"{control}Filename: ./{archive.name}\nSize: {len(data)}\n")
            index.write(f"SHA256: {hashlib.sha256(data).hexdigest()}\n\n")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    made = Repository(tmp_path / "repository")
    monkeypatch.setenv("APT_CONFIG", str(made.configuration))
    return made


def linking(lab, name, library, then=""):
    """A package whose own library needs one that it does not ship."""
    own = lab.compile(f"lib{name}.so", "int own;", library)
    source = opens(own.name, then=then)
    return Package(name, {f"{name}/__init__.py": source, f"{name}/{own.name}": own})


def system_fix(finding):
    return next(fix for fix in finding["fixes"] if fix["kind"] == "system-package")


@pytest.fixture
def two_lacking(lab):
    return [
        linking(lab, "first", lab.compile(CDAUDIO, "int a;")),
        linking(lab, "second", lab.compile(MAD, "int b;")),
    ]


def test_all_errors_have_one_line_and_a_note_has_its_own(lab, reported, two_lacking):
    plugin = lab.compile("plugin.so", "int c;", lab.compile("libid3tag.so.0", "int d;"))
    unknown = lab.compile("other.so", "int c;", lab.compile("libunheard.so.3", "int d;"))
    files = {"third/__init__.py": "", "third/plugin.so": plugin, "third/other.so": unknown}
    environment = lab.environment(*two_lacking, Package("third", files))

    result = reported("scan", "--python", environment)

    texts = [system_fix(error)["text"] for error in result.findings("error")]
    assert [text.splitlines()[1:] for text in texts] == [["apt-get update", LINE]] * 2
    [note] = result.findings("note", "missing-library")
    assert "apt-file search /libunheard.so.3" in system_fix(note)["text"]
    assert "libmad0" not in system_fix(note)["text"]


def test_the_line_is_printed_once_at_the_top_and_is_not_wrapped(lab, cli, two_lacking, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    environment = lab.environment(*two_lacking)

    out = cli("check", "first", "second", "--python", environment).out
    assert out.count(LINE) == 1
    assert out.index("What to do") < out.index(LINE) < out.index("error[")
    assert "other release" not in out
    assert "wheelguard fix" not in out

    page = cli("scan", "--python", environment, "--format=html").out
    assert page.partition("</header>")[0].count(LINE) == 1


def test_fix_says_the_line(lab, cli, two_lacking):
    environment = lab.environment(*two_lacking)
    result = cli("fix", "first", "second", "--python", environment, "--wheel-dir", "wheels")
    assert result.status == 1
    assert result.out.count(LINE) == 1
    assert "other release" not in result.out


def test_the_packages_are_tried_without_changing_the_host(lab, check, repository, monkeypatch):
    # As with PulseAudio, a dependency lies in a folder that only an absolute RUNPATH leads to.
    private = lab.compile("libprivate.so.1", "int p;")
    cdaudio = lab.compile(CDAUDIO, "int a;", private, "-Wl,-rpath,/usr/lib/private")
    repository.add("libprivate1", private, folder="usr/lib/private")
    repository.add("libcdaudio1", cdaudio, depends="libprivate1")
    # The user's own folder of libraries has to stay in use.
    users = lab.compile("libusers.so.1", "int u;")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(users.parent))
    package = linking(lab, "first", cdaudio, then="ctypes.CDLL('libusers.so.1')")
    before = sorted(repository.host.rglob("*"))

    result = check(package, options=["--try-pins"])

    assert claims(result) == ["missing-library", "system-package"]
    assert "wheelguard fix" not in result.to_json()
    assert sorted(repository.host.rglob("*")) == before


def test_a_library_that_only_shows_later_joins_the_line(lab, check, repository):
    cdaudio = lab.compile(CDAUDIO, "int a;")
    repository.add("libcdaudio1", cdaudio)
    repository.add("libmad0", lab.compile(MAD, "int b;"))
    # No reader of the source can tell this name.
    package = linking(lab, "first", cdaudio, then=f"ctypes.CDLL(os.fsdecode({MAD.encode()}))")

    [error] = check(package, options=["--try-pins"]).findings("error")

    assert system_fix(error)["text"].endswith(LINE)
    assert statuses(error) == {"system-package": "verified"}


def test_find_library_sees_the_packages(lab, check, repository):
    repository.add("libmad0", lab.compile(MAD, "int b;"))
    source = """
        import ctypes.util
        name = ctypes.util.find_library("mad")
        if name is None:
            raise OSError("the decoder was not found")
        ctypes.CDLL(name)
        """
    result = check(module("asks", source), options=["--try-pins"])
    assert claims(result) == ["missing-library", "system-package"]


def test_a_failure_of_apt_leaves_the_fix_untested(lab, check, repository):
    package = linking(lab, "first", lab.compile(CDAUDIO, "int a;"))

    result = check(package, options=["--try-pins"])

    [error] = result.findings("error")
    assert (claims(result), statuses(error)) == ([], {"system-package": "untested"})
    assert "apt could not get libcdaudio1" in system_fix(error)["text"]


def test_another_failure_with_the_packages_decides_nothing(lab, check, repository):
    # The library fails as one does whose data files are not in their place.
    source = "void _exit(int); __attribute__((constructor)) void start(void) { _exit(3); }"
    cdaudio = lab.compile(CDAUDIO, source)
    repository.add("libcdaudio1", cdaudio)

    [error] = check(linking(lab, "first", cdaudio), options=["--try-pins"]).findings("error")

    assert statuses(error) == {"system-package": "untested"}
    assert "fails in another way" in system_fix(error)["text"]
    assert "lacked the packages' data files" in system_fix(error)["text"]
