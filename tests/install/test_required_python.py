"""The versions of Python that a project asks for."""

from wheelguard.install.projects.required_python import RequiredPython


def test_a_version_in_a_comment_is_not_pinned(tmp_path):
    pyproject = tmp_path / "pyproject.toml"
    pyproject.write_text('[project]\nname = "app"\nrequires-python = ">=3.9"\n')
    (tmp_path / ".python-version").write_text("# was 3.9\n3.12.4\n3.11\n")

    assert RequiredPython([str(pyproject)]).pinned_versions() == ["3.12", "3.11"]
