"""Environments, wheels, and the names of what is in them."""

import json
import shutil

import pytest

from tests.support.lab import EXTENSION, Package, module, record_line, site_packages
from tests.support.specimens import split_pair
from wheelguard.environment.distribution import Dist
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter


def site_of(environment):
    return installed(find_interpreter(str(environment)))


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("opencv-python", ["cv2/__init__.py", "cv2/cv2.abi3.so", "opencv.libs/libx.so.1"], ["cv2"]),
        ("big", ["big/__init__.py", "big/libbig.so", "tools/__init__.py"], ["big"]),
        ("yaml-kit", ["_kit/__init__.py", "kit/__init__.py", "kit/_c.abi3.so"], ["kit"]),
        ("ffi", ["ffi/__init__.py", "_ffi_backend.abi3.so"], ["ffi"]),
        ("sql-driver", ["sql/__init__.py", "_sql_driver.abi3.so"], ["_sql_driver"]),
        ("corp-dali", ["corp/dali/__init__.py", "corp/dali/lib/libdali.so"], ["corp.dali"]),
        ("corp-blas", ["corp/blas/lib/libblas.so.12", "corp/blas/lib/libblas.so"], []),
        ("six", ["six.py", "../../../bin/six.py"], ["six"]),
        ("twins", ["a/__init__.py", "a/x.so", "b/__init__.py", "b/y.so"], ["a", "b"]),
    ],
)
def test_the_modules_of_a_distribution(name, files, modules):
    assert list(Dist(name, "1", "/site", tuple(files)).modules) == modules


@pytest.mark.parametrize("spelling", ["Odd.Name", "odd_name", "ODD-NAME", "actual", "actual.sub"])
def test_any_spelling_finds_the_distribution(lab, reported, spelling):
    package = Package("odd-name", {"actual/__init__.py": "", "actual/sub.py": ""})
    result = reported("check", spelling, "--python", lab.environment(package))

    assert [dist["name"] for dist in result["distributions"]] == ["odd-name"]
    assert list(result.outcomes) == ["actual.sub" if spelling == "actual.sub" else "actual"]


@pytest.mark.parametrize("lie", ["same files", "other release", "not installed"])
@pytest.mark.parametrize("victim", ["arrays", "zz-arrays", "aa-arrays"])
def test_a_record_that_claims_anothers_files(lab, lie, victim):
    honest = lab.native("arrays", "int value;")
    honest.name = victim
    liar = lab.native("liar", "int value;")
    liar.files["INFO/top_level.txt"] = "arrays\nliar\npip\n"
    claimed = {name: data for name, data in honest.members().items() if name.startswith("arrays/")}
    if lie == "other release":
        claimed = {**dict.fromkeys(claimed, b"older"), "arrays/gone.py": b""}
    liar.lies = [record_line(name, data) for name, data in claimed.items()]
    packages = [liar]
    if lie != "not installed":
        packages.append(honest)
    site = site_of(lab.environment(*packages))

    assert site.distributions["liar"].files == ("liar/__init__.py", "liar/libliar.so")
    assert site.distributions["liar"].modules == ("liar",)
    if lie != "not installed":
        assert site.distributions[victim].native_files == ("arrays/libarrays.so",)


def test_a_record_that_leaves_files_out(lab):
    package = lab.native("shy", "int value;")
    package.omits = ["shy/libshy.so"]

    assert site_of(lab.environment(package)).distributions["shy"].native_files == ("shy/libshy.so",)


def test_a_link_that_leads_to_itself_is_no_file(lab):
    environment = lab.environment(lab.native("knot", "int value;"))
    (site_packages(environment) / "knot/loop.so").symlink_to("loop.so")

    assert site_of(environment).distributions["knot"].native_files == ("knot/libknot.so",)


def test_an_egg_without_a_record(lab):
    environment = lab.environment(lab.native("egg", "int value;"))
    info = site_packages(environment) / "egg-1.0.dist-info"
    (info / "RECORD").unlink()
    (info / "METADATA").rename(info / "PKG-INFO")
    info.rename(info.with_suffix(".egg-info"))

    assert site_of(environment).distributions["egg"].native_files == ("egg/libegg.so",)


def test_namespace_packages_keep_their_owners(lab, reported):
    core = lab.compile("core.so", EXTENSION.replace("NAME", "core"))
    one = Package("corp-one", {"corp/one/__init__.py": ""})
    two = Package("corp-two", {"corp/core.so": core})
    result = reported("check", "corp.core", "corp-one", "--python", lab.environment(one, two))

    assert [dist["name"] for dist in result["distributions"]] == ["corp-two", "corp-one"]
    assert result.outcomes["corp.core corp.one"] == "ok"


def test_an_editable_install(lab, reported):
    old, new = split_pair(lab, static=True)
    sources = site_packages(lab.environment(new))
    shutil.rmtree(sources / "new-1.0.dist-info")
    url = json.dumps({"url": sources.as_uri(), "dir_info": {"editable": True}})
    editable = Package("new", {"new.pth": f"{sources}\n", "INFO/direct_url.json": url})
    result = reported("check", "old", "new", "--python", lab.environment(old, editable))

    assert result.findings("error")[0]["distributions"] == ["old", "new"]


def test_no_target_means_all_with_native_code(lab, reported, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(lab.environment(*split_pair(lab), module("pure", ""))))

    assert list(reported("check").outcomes) == ["new", "old", "new old", "old new"]


def test_nothing_to_check_is_incomplete(lab, reported):
    result = reported("check", "--python", lab.environment(module("pure", "")))

    assert (result.status, result["verdict"]) == (2, "incomplete")


def test_the_standard_library_is_a_target_too(lab, reported):
    result = reported("check", "zlib", "os.path", "--python", lab.environment())

    assert (result.status, result["distributions"], len(result["runs"])) == (0, [], 4)


def test_a_path_with_spaces_and_accents(lab, reported):
    environment = lab.environment(*split_pair(lab), name="my env [0] é")

    assert reported("check", "old", "new", "--python", environment).errors == ["split-library"]


def test_wheels_go_into_a_scratch_environment(lab, reported):
    old, new = map(lab.wheel, split_pair(lab))
    environment = lab.environment()
    before = old.read_bytes()
    result = reported("check", old, "new", "--with", new, "--python", environment)

    assert result.errors == ["split-library"]
    assert not list(site_packages(environment).glob("*.dist-info"))
    assert old.read_bytes() == before


def test_a_companion_is_not_a_target(lab, reported):
    old, new = map(lab.wheel, split_pair(lab))
    result = reported("check", old.parent, "--with", new)

    assert list(result.outcomes) == ["old"]
    assert "--with installed new" in result["notes"][0]


def test_a_wheel_for_another_system_is_skipped(lab, reported):
    result = reported("check", lab.wheel(module("mac", ""), "py3-none-macosx_11_0_arm64"))

    assert (result.status, result["verdict"]) == (2, "incomplete")
    assert "not a wheel for Linux" in result["skipped"][0]["reason"]


def test_a_corrupt_file_of_a_target_makes_the_check_incomplete(lab, check):
    package = lab.native("torn", "int value;")
    package.files["torn/libother.so"] = package.files["torn/libtorn.so"].read_bytes()[:999]
    result = check(package)

    assert (result.status, result["verdict"], result.outcomes) == (2, "incomplete", {"torn": "ok"})
    assert result["skipped"][0]["file"] == "torn/libother.so"


def lazy(lab):
    package = lab.native("lazy", "int value;")
    package.name = "lazy-kit"
    package.files.update(
        {"lazy/core.py": package.files["lazy/__init__.py"], "lazy/__init__.py": ""}
    )
    return package


def test_a_distribution_is_imported_by_a_module_that_loads_its_code(lab, reported):
    assert list(reported("check", "--python", lab.environment(lazy(lab))).outcomes) == ["lazy.core"]


def test_a_typed_name_that_loads_nothing_gives_way_to_a_module_that_does(lab, reported):
    result = reported("check", "lazy", "--python", lab.environment(lazy(lab)))

    assert (result.outcomes, result["notes"]) == ({"lazy.core": "ok"}, [])


def test_pythonpath_cannot_stand_in_for_the_package(lab, cli, reported, monkeypatch):
    old, new = split_pair(lab)
    monkeypatch.setenv("PYTHONPATH", str(lab.file("old.py", "").parent))

    assert reported("check", lab.wheel(old), lab.wheel(new)).errors == ["split-library"]
    assert "not the installed old" in cli("check", "old", "--python", lab.environment(old)).err


def test_a_wheel_with_nothing_to_import_is_listed(lab, reported):
    only_library = Package(
        "corp-lib", {"corp/lib/libcorp.so.1": lab.compile("libcorp.so.1", "int x;")}
    )
    result = reported("check", lab.wheel(only_library), lab.wheel(module("pure", "")))

    assert (result.status, result["skipped"][0]["file"]) == (0, "corp-lib")
