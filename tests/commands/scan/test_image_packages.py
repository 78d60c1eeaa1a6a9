"""The packages that are installed in a root."""

import platform
import shutil

import pytest

from tests.support.images import folder_tar, oci_files, tar_bytes
from tests.support.lab import Package, module
from tests.support.roots import GlibcRoot

SUFFIX = f".cpython-312-{platform.machine()}-linux-gnu.so"
SYSTEM_SITE = "/usr/local/lib/python3.12/site-packages"
VENV_SITE = "/opt/venv/lib/python3.12/site-packages"


def install(root, folder, *packages):
    for package in packages:
        for name, data in package.members().items():
            root.add(f"{folder}/{name}", data)


@pytest.fixture
def gone(lab):
    return lab.compile("libgone.so.1", "int gone(void) { return 1; }")


@pytest.fixture
def needy(lab, gone):
    source = "int gone(void); void *PyInit_needy(void) { gone(); return 0; }"
    return Package("needy", {f"needy{SUFFIX}": lab.compile("needy.so", source, gone)})


@pytest.fixture
def root(lab):
    """A root whose Python 3.12 is a program that would fail every query."""
    root = GlibcRoot(lab)
    root.add("/usr/local/bin/python3.12", root.at("/opener"))
    root.at("/usr/local/bin/python3").symlink_to("/usr/local/bin/python3.12")
    root.add("/usr/local/lib/python3.12/encodings/__init__.py", b"")
    root.add("/usr/local/include/python3.12/patchlevel.h", b'#define PY_VERSION "3.12.4"')
    install(root, SYSTEM_SITE, module("pip", ""))
    return root


def add_venv(root, *packages):
    root.add("/opt/venv/pyvenv.cfg", b"home = /usr/local/bin\nversion = 3.12.4\n")
    root.at("/opt/venv/bin/python").symlink_to("/usr/local/bin/python3")
    install(root, VENV_SITE, *packages)


def image_of(root, lab, env=()):
    return lab.file("image.tar", tar_bytes(oci_files([folder_tar(root.folder)], env=env)))


@pytest.mark.parametrize("form", ["folder", "image"])
def test_a_root_alone_stands_for_its_own_packages(lab, reported, root, needy, gone, form):
    install(root, SYSTEM_SITE, needy)

    def scan():
        return reported("scan", "--root", root if form == "folder" else image_of(root, lab))

    result = scan()
    assert result.errors == ["missing-library"]
    assert result["host"]["interpreter"] == "/usr/local/bin/python3"
    assert result["host"]["python"] == "3.12.4"
    assert "@wheelguard" not in result.to_json()

    root.add(root.libraries, gone)
    assert scan().status == 0
    # The cache has to notice a change of the packages too.
    root.at(f"{SYSTEM_SITE}/needy{SUFFIX}").unlink()
    assert scan().errors == ["broken-install"]


def test_an_environment_is_named_by_either_of_its_paths(lab, reported, root, needy):
    add_venv(root, needy)
    image = image_of(root, lab)
    for arguments in (
        [root, root.at("/opt/venv")],
        [root, "needy", "--python", root.at("/opt/venv/bin/python")],
        [image, "--python", "/opt/venv"],
        [image, "/opt/venv/bin/python"],
        [image, VENV_SITE],
        [image],
    ):
        assert reported("scan", "--root", *arguments).errors == ["missing-library"], arguments


def test_of_several_environments_only_the_image_or_the_user_chooses(lab, cli, root, needy):
    add_venv(root, lab.native("healthy", "int f(void) { return 1; }"))
    install(root, SYSTEM_SITE, needy)
    result = cli("scan", "--root", root)
    assert result.status == 2
    assert "several places: /usr/local/bin/python3 and /opt/venv" in result.err

    result = cli("scan", "--root", image_of(root, lab, ["PATH=/opt/venv/bin:/usr/local/bin"]))
    assert result.status == 0
    assert "those of /opt/venv in" in result.out


def test_an_environment_without_its_python_is_still_read(reported, root, needy):
    add_venv(root, needy)
    shutil.rmtree(root.at("/usr/local"))
    result = reported("scan", "--root", root)
    assert result.errors == ["missing-library"]
    assert not result["skipped"]
    assert "links to is not in the root" in result.to_json()


def test_an_editable_install_is_followed_inside_the_root(lab, reported, root, needy):
    url = '{"url": "file:///app", "dir_info": {"editable": true}}'
    add_venv(root, Package("needy", {"needy.pth": "/app/src\n", "INFO/direct_url.json": url}))
    root.add(f"/app/src/needy{SUFFIX}", needy.files[f"needy{SUFFIX}"])
    assert reported("scan", "--root", image_of(root, lab)).errors == ["missing-library"]


def test_a_root_with_only_installers_leaves_the_packages_to_this_host(
    lab, reported, root, monkeypatch
):
    environment = lab.environment(lab.native("healthy", "int f(void) { return 1; }"))
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    result = reported("scan", "--root", root)
    assert [dist["name"] for dist in result["distributions"]] == ["healthy"]
    assert "No Python packages were found in" in result.to_json()


def test_a_python_that_has_only_its_full_name_is_found(reported, root, needy):
    install(root, SYSTEM_SITE, needy)
    root.at("/usr/local/bin/python3").unlink()
    assert reported("scan", "--root", root).errors == ["missing-library"]


def test_a_root_with_no_packages_does_not_pass_on_those_of_wheelguard(cli, root):
    result = cli("scan", "--root", root)
    assert result.status == 2
    assert "no Python packages were found in" in result.err
