"""A folder that is read as the root of a system."""

import os

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.system.trees import open_tree


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "root"
    (folder / "usr/lib").mkdir(parents=True)
    (folder / "usr/lib/os-release").write_text("ID=debian\n")
    (folder / "usr/lib/liba.so.1.2").write_text("inside")
    (folder / "lib").symlink_to("usr/lib")
    return folder


@pytest.mark.parametrize(
    "target", ["liba.so.1.2", "/lib/liba.so.1.2", "../../../../../lib/../lib/liba.so.1.2"]
)
def test_links_resolve_inside_the_root(root, target):
    (root / "usr/lib/liba.so.1").symlink_to(target)
    tree = open_tree(root)
    assert tree.resolve("/lib/liba.so.1") == "/usr/lib/liba.so.1.2"
    assert tree.read("/lib/liba.so.1")[:] == b"inside"
    assert tree.names_in("/lib") == ["liba.so.1", "liba.so.1.2", "os-release"]


def test_links_to_the_host_loops_and_fifos_are_no_files(root, tmp_path):
    (tmp_path / "outside").write_text("outside")
    (root / "absolute").symlink_to(tmp_path / "outside")
    (root / "relative").symlink_to("../outside")
    (root / "loop").symlink_to("/loop")
    os.mkfifo(root / "fifo")
    tree = open_tree(root)
    for path in ("/absolute", "/relative", "/../outside", "/loop", "/fifo", "/nul\0"):
        assert not tree.is_file(path)
        assert tree.size(path) == 0
        assert tree.names_in(path) == []
        with pytest.raises(FileNotFoundError):
            tree.read(path)


def test_what_is_no_root_is_refused(root):
    with pytest.raises(WheelguardError, match="no folder or archive"):
        open_tree(root / "absent")
    with pytest.raises(WheelguardError, match="not the root of a Linux system"):
        open_tree(root / "usr/lib")
    with pytest.raises(WheelguardError, match="neither a folder nor a tar archive"):
        open_tree(root / "usr/lib/os-release")
