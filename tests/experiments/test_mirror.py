"""Scratch copies of installed files."""

from tests.support.lab import Package, site_packages
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.experiments.mirror import FileEdit, mirror
from wheelguard.inventory.catalog import Catalog


def test_a_program_in_a_folder_without_libraries_can_be_edited(lab, tmp_path):
    binary = lab.compile("libkit.so", "int work(void) { return 0; }")
    package = Package("kit", {"kit/lib/libkit.so": binary, "kit/bin/tool": binary})
    root = site_packages(lab.environment(package)).resolve()
    site = Site([Dist("kit", version="1.0", root=str(root), files=tuple(package.files))])
    program = Catalog(site).get(f"{root}/kit/bin/tool")
    folder = tmp_path.resolve() / "mirror"
    folder.mkdir()

    mirrors = dict(mirror([FileEdit(program, "hide", frozenset(["work"]))], folder))

    with open(f"{mirrors[f'{root}/kit/bin']}/tool", "rb") as copy:
        assert copy.read() != binary.read_bytes()
    assert (root / "kit/bin/tool").read_bytes() == binary.read_bytes()
