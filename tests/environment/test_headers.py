"""The headers of installed metadata are read as the installers' parser reads them."""

import pytest

from wheelguard.environment.metadata import read_metadata


# The last kind comes from a build on Windows that translates its line ends twice.
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_every_kind_of_line_end(tmp_path, line_end):
    lines = ["License: one", " Version: 0", "NAME: a", "Version: 2", "Requires-Dist: b", ""]
    info = tmp_path / "a-2.dist-info"
    info.mkdir()
    (info / "METADATA").write_bytes(line_end.join(lines).encode())

    metadata = read_metadata(info)

    assert (metadata.name, metadata.version, metadata.requirements) == ("a", "2", ("b",))
