"""A change of releases becomes a proven cause only if the failure comes and goes with it."""

import shutil

import pytest

from tests.support.lab import Package, site_packages
from wheelguard.actions.packages import Pin
from wheelguard.analysis.diagnosis import Diagnosis
from wheelguard.analysis.release_causes import prove_release


def core(version, source):
    return Package("core", {"core/__init__.py": source}, version=version)


APP = Package("app", {"app/__init__.py": "import core; core.answer"}, requires=["core"])


@pytest.fixture
def with_pin(lab, reported, monkeypatch, tmp_path):
    """Check `app` with one pin that is handed to the proof, and return the error."""

    def run(environment, pin, *releases):
        index = tmp_path / "index"
        index.mkdir()
        monkeypatch.setenv("UV_FIND_LINKS", str(index))
        for release in releases:
            shutil.move(lab.wheel(release), index)
        original = Diagnosis.run

        def run_with_step(self, *arguments):
            self.release_step = lambda case, judge: prove_release(case, judge, Pin((pin,)))
            original(self, *arguments)

        monkeypatch.setattr(Diagnosis, "run", run_with_step)
        [error] = reported("check", "app", "--python", environment).findings("error")
        return error

    return run


def test_an_unexplained_failure_gets_the_release_as_its_cause(lab, with_pin):
    environment = lab.environment(APP, core("2.0", ""))
    error = with_pin(environment, "core==1.0", core("1.0", "answer = 42"))

    assert (error["rule"], error["evidence"]) == ("version-mismatch", "proven")
    assert error["distributions"] == ["core", "app"]
    [fix] = error["fixes"]
    assert (fix["status"], fix["apply"]["requirements"]) == ("verified", ["core==1.0"])


def test_a_damaged_file_is_not_put_down_to_the_release(lab, with_pin):
    releases = [core("1.0", "answer = 42"), core("2.0", "answer = 42")]
    environment = lab.environment(APP, releases[1])
    (site_packages(environment) / "core/__init__.py").write_text("")

    assert with_pin(environment, "core==1.0", *releases)["evidence"] == "observed"


def test_a_release_that_only_hides_the_loaders_error_is_no_cure(lab, with_pin):
    broken = lab.native("app", "int gone(void); int use(void) { return gone(); }")
    source = broken.files["app/__init__.py"].strip().replace("\n", "\n    ")
    hiding = {"app/__init__.py": f"try:\n    {source}\nexcept OSError:\n    pass\n"}
    later = Package("app", {**broken.files, **hiding}, version="2.0")

    assert with_pin(lab.environment(broken), "app==2.0", later)["evidence"] == "observed"
