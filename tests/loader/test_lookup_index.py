"""The index that keeps symbol lookup linear in large scopes changes no result."""

from tests.support.specimens import split_pair


def test_the_index_changes_nothing(lab, reported, monkeypatch):
    wheels = [lab.wheel(package) for package in split_pair(lab)]
    reports = []
    for misses in (-1, 1 << 60):  # index every object, and then none
        monkeypatch.setattr("wheelguard.loader.linux.lookup._MISSES_BEFORE_INDEXING", misses)
        reports.append(reported("scan", "--no-cache", *wheels))

    assert reports[0] == reports[1]
    assert "split-library" in reports[0].errors
