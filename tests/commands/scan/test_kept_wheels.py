"""`scan -r` downloads and reads only the wheels that have changed, and its result stays right."""

import dataclasses
import errno
import logging
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.lab import Package, module
from tests.support.sampling import EXHAUSTIVE, sampled
from tests.support.served_index import served_index, sha256
from tests.support.specimens import tally
from wheelguard.commands.scan import steps
from wheelguard.install.projects import fetch
from wheelguard.install.projects.locked_wheels import LockedFile, LockedWheels
from wheelguard.install.wheel_cache import folder as wheel_cache
from wheelguard.install.wheel_cache.packed_texts import PackedTexts
from wheelguard.inventory import catalog

FIRST = {"old": "1.0", "new": "1.0", "pure": "1.0"}
#: Release 2.0 of `old` opens its library globally, and so harms `new`.
SECOND = {**FIRST, "old": "2.0"}


@pytest.fixture
def index(lab, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    # Without a cache of uv's, the index sees every wheel that a scan needs.
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(lab.folder / "cache"))
    with served_index(lab.folder / "www") as served:
        monkeypatch.setenv("UV_DEFAULT_INDEX", served.url)
        for package in (
            tally(lab, "old", 1),
            dataclasses.replace(tally(lab, "old", 1, "RTLD_GLOBAL"), version="2.0"),
            tally(lab, "new", 2),
            module("pure", ""),
        ):
            served.publish(lab.wheel(package))
        yield served


def pylock(index, releases, *, has_hashes=True):
    text = 'lock-version = "1.0"\ncreated-by = "test"\n'
    for name, version in releases.items():
        wheel = index.wheel(name, version)
        hashes = f'sha256 = "{sha256(wheel)}"' if has_hashes else ""
        text += (
            f'[[packages]]\nname = "{name}"\nversion = "{version}"\n'
            f'wheels = [{{url = "{index.url}/{name}/{wheel.name}", hashes = {{{hashes}}}}}]\n'
        )
    Path("pylock.toml").write_text(text)
    return "pylock.toml"


def requirements(index, releases, *, has_hashes=False):
    lines = []
    for name, version in releases.items():
        option = f" --hash=sha256:{sha256(index.wheel(name, version))}" if has_hashes else ""
        lines.append(f"{name}=={version}{option}\n")
    Path("requirements.txt").write_text("".join(lines))
    return "requirements.txt"


def hashed_requirements(index, releases):
    return requirements(index, releases, has_hashes=True)


def uv_lock(index, releases):
    pins = [f"{name}=={version}" for name, version in releases.items()]
    project = f"[project]\nname = 'app'\nversion = '1'\ndependencies = {pins}\n"
    Path("pyproject.toml").write_text(f"{project}requires-python = '>=3.10'\n")
    subprocess.run([find_uv_bin(), "lock", "--quiet"], check=True)
    index.take_downloads()
    return "uv.lock"


def rules(result):
    return {finding["rule"] for finding in result.findings() if finding["severity"] != "note"}


@pytest.fixture
def audited(monkeypatch):
    """Records the distributions that are audited, and not taken from the cache."""
    names = []
    describe = steps.describe_fully

    def recording(dist, *arguments, **options):
        names.append(dist.name)
        return describe(dist, *arguments, **options)

    monkeypatch.setattr(steps, "describe_fully", recording)
    return names


@pytest.mark.parametrize(
    "write",
    [
        pylock,
        hashed_requirements,
        pytest.param(requirements, marks=EXHAUSTIVE),
        pytest.param(uv_lock, marks=pytest.mark.slow),
    ],
)
def test_another_machine_downloads_only_the_changed_wheel(index, reported, lab, monkeypatch, write):
    first = reported("scan", "-r", write(index, FIRST))
    assert index.take_downloads() == {"old-1.0", "new-1.0", "pure-1.0"}
    assert "split-library" not in rules(first)

    # A copy has other inodes, dates and paths.
    shutil.copytree(lab.folder / "cache", lab.folder / "moved", copy_function=shutil.copyfile)
    shutil.rmtree(lab.folder / "cache")
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(lab.folder / "moved"))
    file = write(index, SECOND)
    second = reported("scan", "-r", file)
    assert index.take_downloads() == {"old-2.0"}
    assert "split-library" in rules(second)
    assert second.report == reported("scan", "-r", file, "--no-cache").report


def test_an_unchanged_lock_repeats_no_step(index, reported, audited, caplog):
    file = pylock(index, SECOND)
    with caplog.at_level(logging.DEBUG, "wheelguard"):
        first = reported("scan", "-r", file)
    assert "not cached" not in caplog.text
    assert sorted(audited) == ["new", "old"]
    index.take_downloads()
    assert reported("scan", "-r", file).report == first.report
    assert (index.take_downloads(), len(audited)) == (set(), 2)


def test_all_steps_can_run_on_what_was_kept(index, reported, lab):
    file = pylock(index, SECOND)
    first = reported("scan", "-r", file)
    index.take_downloads()
    shutil.rmtree(lab.folder / "cache/steps")
    assert reported("scan", "-r", file).report == first.report
    assert index.take_downloads() == set()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_wheels_are_fetched_again_for_a_format_that_shows_more(index, cli, reported):
    file = pylock(index, SECOND)
    text = cli("scan", "-r", file).out
    index.take_downloads()
    with_hashes = reported("scan", "-r", file)
    assert len(index.take_downloads()) == 3
    assert cli("scan", "-r", file).out == text
    assert index.take_downloads() == set()
    assert with_hashes.report == reported("scan", "-r", file, "--no-cache").report


@pytest.mark.parametrize("write", sampled([pylock, hashed_requirements], 2))
def test_a_wheel_is_fetched_during_the_scan_if_it_was_never_read(index, reported, write):
    file = write(index, SECOND)
    reported("scan", "-r", file, "old")
    index.take_downloads()
    result = reported("scan", "-r", file, "old", "new")
    assert index.take_downloads() == {"new-1.0"}
    assert "split-library" in rules(result)


def test_no_cache_neither_reads_nor_writes(index, reported, lab):
    file = pylock(index, FIRST)
    reported("scan", "-r", file, "--no-cache")
    assert not (lab.folder / "cache").exists()
    reported("scan", "-r", file)
    index.take_downloads()
    reported("scan", "-r", file, "--no-cache")
    assert len(index.take_downloads()) == 3


@pytest.mark.parametrize(
    "write", [requirements, lambda index, releases: pylock(index, releases, has_hashes=False)]
)
def test_other_files_under_the_same_release_are_read(index, reported, lab, audited, write):
    file = write(index, FIRST)
    assert "split-library" not in rules(reported("scan", "-r", file))
    reported("scan", "-r", file)
    assert len(audited) == 2
    index.publish(lab.wheel(tally(lab, "old", 1, "RTLD_GLOBAL")))
    assert "split-library" in rules(reported("scan", "-r", file))


@pytest.mark.parametrize("write", sampled([pylock, hashed_requirements], 2))
def test_a_wrong_hash_is_refused_though_the_release_is_kept(index, cli, monkeypatch, write):
    file = Path(write(index, FIRST))
    assert cli("scan", "-r", file).status == 0
    file.write_text(file.read_text().replace(sha256(index.wheel("new", "1.0")), "0" * 64))
    # An unchecked wheel would be kept under a hash that is not its own.
    monkeypatch.setenv("UV_NO_VERIFY_HASHES", "1")
    result = cli("scan", "-r", file)
    assert (result.status, "Hash mismatch" in result.err) == (2, True)


def test_a_local_wheel_that_contradicts_the_lock_is_refused(index, cli, lab):
    file = Path(pylock(index, FIRST))
    file.write_text(file.read_text().replace(index.url, index.folder.as_uri()))
    assert cli("scan", "-r", file).status == 0
    index.publish(lab.wheel(tally(lab, "old", 1, "RTLD_GLOBAL")))
    result = cli("scan", "-r", file)
    assert (result.status, "Hash mismatch" in result.err) == (2, True)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_local_wheel_that_is_gone_is_an_error(index, cli):
    file = Path(pylock(index, FIRST))
    file.write_text(file.read_text().replace(index.url, index.folder.as_uri()))
    assert cli("scan", "-r", file).status == 0
    index.wheel("old", "1.0").unlink()
    assert cli("scan", "-r", file).status == 2


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_second_line_with_a_wrong_hash_is_refused(index, cli):
    file = Path(hashed_requirements(index, FIRST))
    file.write_text(f"{file.read_text()}new==1.0 --hash=sha256:{'0' * 64}\n")
    assert cli("scan", "-r", file).status == 2


def test_a_local_version_is_not_kept_under_the_hash_of_the_public_one():
    # Some releases of uv install 1.0+cpu for such a pin, and check no hash.
    assert not LockedWheels("1.0").allows("1.0+cpu")
    assert LockedWheels("1.0").allows("1.0.0")
    file = LockedFile("old-1.0+cpu-py3-none-any.whl", sha256="", url="")
    assert LockedWheels("1.0", (file,)).allows("1.0+cpu")


@pytest.mark.parametrize(
    ("variable", "text"),
    [("UV_OVERRIDE", "old==2.0"), ("UV_CONFIG_FILE", "override-dependencies = ['old==2.0']")],
)
def test_an_override_counts_though_the_wheels_are_kept(
    index, reported, monkeypatch, variable, text
):
    file = hashed_requirements(index, FIRST)
    assert "split-library" not in rules(reported("scan", "-r", file))
    Path("overrides").write_text(text)
    monkeypatch.setenv(variable, os.path.abspath("overrides"))
    assert "split-library" in rules(reported("scan", "-r", file))


def test_a_token_in_a_url_is_not_kept(index, reported, lab):
    url = f"{index.url}/old/{index.wheel('old', '1.0').name}?token=secret"
    Path("requirements.txt").write_text(f"old @ {url}")
    reported("scan", "-r", "requirements.txt")
    [path] = lab.folder.glob("cache/wheels/*/texts")
    texts = PackedTexts(path, path.parent.name)
    assert any(file.endswith("direct_url.json") for file in texts.sizes)
    assert not any(b"secret" in (texts.read(file) or b"") for file in texts.sizes)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_equal_scripts_stay_equal_if_their_wheels_are_fetched_apart(index, reported, lab):
    for name in ("one", "two"):
        files = {**tally(lab, name, 1).files, f"{name}-1.0.data/scripts/tool": "#!python\npass\n"}
        index.publish(lab.wheel(Package(name, files)))
    reported("scan", "-r", pylock(index, {"one": "1.0"}))
    both = reported("scan", "-r", pylock(index, {"one": "1.0", "two": "1.0"}))
    assert not any(finding["rule"] == "file-overlap" for finding in both.findings())


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_lack_of_memory_is_not_kept(index, reported, monkeypatch):
    def fail(*_):
        raise MemoryError

    file = pylock(index, SECOND)
    with monkeypatch.context() as patch:
        patch.setattr(catalog, "read_binary", fail)
        assert reported("scan", "-r", file).report["skipped"]
    assert reported("scan", "-r", file).report == reported("scan", "-r", file, "--no-cache").report


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_full_disk_during_a_late_fetch_is_an_error(index, cli, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    file = pylock(index, SECOND)
    cli("scan", "-r", file, "old")
    monkeypatch.setattr(fetch.WheelFetcher, "_unpack_alone", fail)
    result = cli("scan", "-r", file, "old", "new")
    assert (result.status, "is full" in result.err) == (2, True)


def test_a_kept_lock_still_has_to_fit_the_python(index, cli):
    file = Path(pylock(index, FIRST))
    assert cli("scan", "-r", file).status == 0
    file.write_text('requires-python = "<3"\n' + file.read_text())
    assert cli("scan", "-r", file).status == 2


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_kept_package_still_brings_its_dependencies(index, reported, lab):
    index.publish(lab.wheel(Package("kit", {"kit.py": ""}, requires=["old", "new"])))
    shutil.move(index.wheel("old", "2.0"), lab.folder)
    index.publish(Path(shutil.copy(index.wheel("old", "1.0"), lab.folder)))
    file = requirements(index, {"kit": "1.0"})
    assert "split-library" not in rules(reported("scan", "-r", file))
    index.take_downloads()
    index.publish(next(lab.folder.glob("old-2.0-*.whl")))
    assert "split-library" in rules(reported("scan", "-r", file))
    assert index.take_downloads() == {"old-2.0"}


def test_hashed_pins_need_no_index_for_kept_wheels(index, reported):
    first = reported("scan", "-r", hashed_requirements(index, SECOND))
    for name in FIRST:
        shutil.rmtree(index.folder / name)
    assert reported("scan", "-r", "requirements.txt").report == first.report


@pytest.mark.parametrize(
    ("needs", "extra", "is_new_added"),
    [
        ("new", "", True),
        ("new; extra == 'all'", "[all]", True),
        ("new; extra == 'all'", "", False),
        ("new; os_name == 'none'", "", False),
    ],
)
def test_a_dependency_that_hashed_pins_lack_is_added(
    index, reported, lab, needs, extra, is_new_added
):
    index.publish(lab.wheel(Package("kit", {"kit.py": ""}, requires=[needs])))
    file = Path(hashed_requirements(index, {"old": "2.0", "kit": "1.0"}))
    file.write_text(file.read_text().replace("kit==", f"kit{extra}=="))
    first = reported("scan", "-r", file)
    assert ("split-library" in rules(first)) == is_new_added
    index.take_downloads()
    assert reported("scan", "-r", file).report == first.report
    assert index.take_downloads() == set()


def test_hashed_pins_that_contradict_each_other_are_refused(index, cli, lab):
    index.publish(lab.wheel(Package("kit", {"kit.py": ""}, requires=["old<2"])))
    assert cli("scan", "-r", hashed_requirements(index, {"old": "1.0", "kit": "1.0"})).status == 0
    result = cli("scan", "-r", hashed_requirements(index, {"old": "2.0", "kit": "1.0"}))
    assert (result.status, "old<2" in result.err) == (2, True)


def test_a_wheel_keeps_its_own_copy_of_a_file_that_another_overwrites(index, reported, lab):
    files = tally(lab, "old", 1, "RTLD_GLOBAL").files
    index.publish(lab.wheel(Package("fork", files)))
    both = reported("scan", "-r", pylock(index, {**FIRST, "fork": "1.0"}))
    assert any(finding["rule"] == "file-overlap" for finding in both.findings())
    index.take_downloads()
    assert "split-library" not in rules(reported("scan", "-r", pylock(index, FIRST)))
    with_fork = {"fork": "1.0", "new": "1.0"}
    assert "split-library" in rules(reported("scan", "-r", pylock(index, with_fork)))


def test_a_changed_system_library_counts(index, reported, lab, monkeypatch):
    system = lab.folder / "system"
    system.mkdir()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(system))
    library = lab.compile("libextra.so.1", "int extra(void) { return 1; }")
    user = lab.compile("libuser.so", "int extra(void); int f(void) { return extra(); }", library)
    source = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libuser.so'))"
    files = {"user/__init__.py": source, "user/libuser.so": user}
    index.publish(lab.wheel(Package("user", files)))
    file = pylock(index, {"user": "1.0"})

    assert "missing-library" in rules(reported("scan", "-r", file))
    shutil.copy(library, system)
    assert not reported("scan", "-r", file).errors
    shutil.copy(lab.compile("libextra.so.1", "int other(void) { return 1; }"), system)
    assert reported("scan", "-r", file).report == reported("scan", "-r", file, "--no-cache").report
    (system / "libextra.so.1").unlink()
    assert "missing-library" in rules(reported("scan", "-r", file))


DAMAGE = {
    "emptied": lambda content: b"",
    "cut": lambda content: content[: len(content) // 2],
    "changed": lambda content: content[:12] + bytes(8) + content[20:],
}


@pytest.mark.parametrize("damage", sampled(["changed", "emptied", "cut", "swapped"], 4))
def test_a_damaged_cache_gives_the_same_report(index, reported, lab, damage):
    file = pylock(index, SECOND)
    first = reported("scan", "-r", file)
    shutil.rmtree(lab.folder / "cache/steps")
    entries = sorted(lab.folder.glob("cache/wheels/*/*"), key=lambda path: path.name)
    contents = [entry.read_bytes() for entry in entries]
    for number, entry in enumerate(entries):
        if damage == "swapped":
            entry.write_bytes(contents[number - 1])
        else:
            entry.write_bytes(DAMAGE[damage](contents[number]))
    assert reported("scan", "-r", file).report == first.report


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_wheels_that_were_unused_for_longest_are_removed(index, reported, lab, monkeypatch):
    reported("scan", "-r", pylock(index, FIRST))
    monkeypatch.setattr(wheel_cache, "_MOST_BYTES", 1)
    reported("scan", "-r", pylock(index, SECOND))
    assert len(list(lab.folder.glob("cache/wheels/*"))) == 3
    index.take_downloads()
    reported("scan", "-r", pylock(index, SECOND))
    assert index.take_downloads() == set()


def test_a_wheel_that_no_scan_has_used_for_weeks_is_removed(index, reported, lab):
    reported("scan", "-r", pylock(index, FIRST))
    for entry in lab.folder.glob("cache/wheels/*"):
        os.utime(entry, (0, 0))
    reported("scan", "-r", pylock(index, SECOND))
    assert len(list(lab.folder.glob("cache/wheels/*"))) == 3
