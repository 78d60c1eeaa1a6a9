"""The cache of `scan` holds only data, and a file that does not fit is a miss."""

import dataclasses
import importlib
import inspect
import json
import os
import pickle
import pkgutil
import typing
from collections.abc import Callable, Mapping, Sequence

import pytest

import wheelguard
from tests.support.lab import site_packages
from tests.support.specimens import split_pair
from wheelguard.commands.scan.cache_file import CacheFile
from wheelguard.commands.scan.step_cache import CachedSteps, FinishedStep
from wheelguard.commands.scan.step_runner import StepRunner
from wheelguard.commands.scan.steps import GroupSteps
from wheelguard.commands.scan.storage.codecs import (
    READ_ERRORS,
    codec_for,
    field_types,
    record_classes,
)
from wheelguard.commands.scan.storage.tables import ReadTables, UnfitDataError, WrittenTables
from wheelguard.environment.site import Site
from wheelguard.experiments.experiment import Experiment
from wheelguard.model import Report, Skipped
from wheelguard.rules.hazard import Risk


def stored(annotation, value):
    tables = WrittenTables()
    return tables.document(codec_for(annotation).write(value, tables))


def restored(annotation, document):
    tables = ReadTables(document)
    return codec_for(annotation).read(tables.root, tables)


def require_storable(annotation, seen):
    """Raise unless every value of a type can be stored, whichever subclasses it has."""
    codec_for(annotation)
    parts = [annotation]
    while parts:
        part = parts.pop()
        if typing.get_origin(part):
            parts += typing.get_args(part)
        elif isinstance(part, type) and part.__module__.startswith("wheelguard."):
            for record in set(record_classes(part).values()) - seen:
                seen.add(record)
                require_storable_fields(record, seen)


def require_storable_fields(record, seen):
    for name, annotation in field_types(record).items():
        if annotation == Experiment | None:
            continue  # an experiment holds whole files, and in the result of a step it is None
        try:
            require_storable(annotation, seen)
        except UnfitDataError as error:
            pytest.fail(f"{record.__name__}.{name}: {error}")


def test_whatever_a_step_can_return_can_be_stored():
    for package in (wheelguard.actions, wheelguard.rules):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)

    seen = set()
    require_storable(Report, seen)
    for name, method in inspect.getmembers(GroupSteps, inspect.isfunction):
        if not name.startswith("_"):
            require_storable(typing.get_type_hints(method)["return"], seen)
    assert {"SharedStateHazard", "Preload", "OpenCall"} <= {record.__name__ for record in seen}


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[str], ["", "caf\xe9", "undecodable \udcff", "two\nlines"]),
        (Mapping[tuple[str, int], frozenset[bytes]], {("a", -1): frozenset([b"", b"\0\xff"])}),
        (list[Sequence[str]], [("a",), ["a"]]),
        (list[str | int | Skipped | None], ["a", 0, Skipped("b", "c"), None]),
        (tuple[Risk, float, bool], (Risk.LIKELY, 0.1, False)),
    ],
)
def test_a_value_comes_back_with_its_types(annotation, value):
    copy = restored(annotation, stored(annotation, value))
    assert (copy, str(copy).count("[")) == (value, str(value).count("["))


@dataclasses.dataclass(frozen=True)
class ForeignSkipped(Skipped):
    pass


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (typing.Any, 1),
        (Callable[[], int], os.getpid),
        (Site, None),
        (Skipped, ForeignSkipped("a", "b")),
        (tuple[str, ...], ["a"]),
        (list[str], [1]),
    ],
)
def test_what_would_not_come_back_is_not_stored(annotation, value):
    with pytest.raises(UnfitDataError):
        stored(annotation, value)


@pytest.mark.parametrize(
    "name", ["os.rename", "wheelguard.model.report.Note", f"{__name__}.ForeignSkipped"]
)
def test_a_file_cannot_choose_what_is_built(name):
    document = stored(Skipped, Skipped("a", "general"))
    changed = document.replace(b"wheelguard.model.report.Skipped", name.encode())
    with pytest.raises(READ_ERRORS):
        restored(Skipped, changed)


def test_extended_tables_have_all_records_and_drop_unused_ones_in_time():
    codec = codec_for(tuple[Skipped, Skipped, bytes])
    document = stored(tuple[Skipped, Skipped, bytes], (Skipped("a", "b" * 2000),) * 2 + (b"",))
    sizes = []
    for number in range(20):
        old = ReadTables(document)
        kept, _, _ = codec.read(old.root, old)
        value = (kept, Skipped(f"file {number}", "a"), bytes([number]) * 100)
        tables = WrittenTables.extending(old)
        document = tables.document(codec.write(value, tables))
        assert restored(tuple[Skipped, Skipped, bytes], document) == value
        sizes.append(len(document))
    assert min(sizes) + 200 < max(sizes) < 1.4 * min(sizes)


def test_a_step_is_not_kept_with_the_state_that_another_step_has_seen(cache):
    method = GroupSteps.predict_pair
    steps = {state: FinishedStep(method, [], {"/file": state}, {}) for state in ("old", "new")}
    file = CacheFile("steps", "key")
    file.store(lambda: CachedSteps(None, str).updated(steps))

    cached = CachedSteps(file, lambda name: "new")
    assert (cached.get("old", method), cached.get("new", method)) == (None, steps["new"])


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_scan_from_cached_steps_gives_the_same_report(lab, reported, cache, monkeypatch):
    environment = lab.environment(*split_pair(lab))
    first = reported("scan", environment)
    [steps] = cache.glob("steps/*")
    [report] = cache.glob("scans/*")
    for entry in (steps, report):
        assert json.loads(entry.read_bytes().split(b"\n")[1])

    report.unlink()
    monkeypatch.delattr(StepRunner, "_run_call")
    assert reported("scan", environment) == first


class MakesFolder:
    """Its pickle makes a folder when it is loaded."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def with_rows(content, change):
    line, _, blobs = content.partition(b"\n")
    document = json.loads(line)
    document["rows"] = [change(position, row) for position, row in enumerate(document["rows"])]
    return json.dumps(document).encode() + b"\n" + blobs


def test_other_content_behind_a_right_checksum_is_a_miss(lab, reported, cache, monkeypatch):
    environment = lab.environment(*split_pair(lab))
    first = reported("scan", environment)
    marker = cache / "code has run"
    replacements = [
        lambda content: pickle.dumps(MakesFolder(marker)),
        lambda content: b"[" * 100_000 + b"\n",
        lambda content: b'{"texts": [], "blobs": [], "rows": [], "root": 1, "first_size": 1}\n',
        lambda content: content + b"more",
        lambda content: with_rows(content, lambda _, row: row[:-1]),
        lambda content: with_rows(content, lambda _, row: [row[0]] + [{}] * len(row[1:])),
        lambda content: with_rows(content, lambda own, row: [row[0]] + [own] * len(row[1:])),
    ]
    real_load = CacheFile.load
    for replace in replacements:
        monkeypatch.setattr(CacheFile, "load", lambda file, new=replace: new(real_load(file)))
        assert reported("scan", environment) == first
    assert not marker.exists()


def test_a_pipe_or_a_link_in_the_cache_does_no_harm(lab, reported, cache):
    environment = lab.environment(*split_pair(lab))
    first = reported("scan", environment)
    source = site_packages(environment) / "old/__init__.py"
    text = source.read_text()
    for entry in list(cache.glob("s*/*")):
        entry.unlink()
        os.mkfifo(entry)
        entry.with_name(f".wheelguard-{os.getpid()}.part").symlink_to(source)

    assert reported("scan", environment) == first
    assert source.read_text() == text


def test_only_entries_are_removed_from_a_full_cache(cache):
    other = cache / "steps/notes.txt"
    other.parent.mkdir(parents=True)
    other.touch()
    os.utime(other, (0, 0))
    for key in range(22):
        CacheFile("steps", key).store(bytes)

    assert other.exists()
    assert len(list(other.parent.iterdir())) == 1 + 20


def test_an_entry_that_is_used_counts_as_new(cache):
    for key in range(20):
        CacheFile("steps", key).store(lambda: b"content")
        for entry in cache.glob("steps/*"):
            age = entry.stat().st_mtime - 10
            os.utime(entry, (age, age))

    assert CacheFile("steps", 0).load()
    CacheFile("steps", 20).store(lambda: b"content")

    assert CacheFile("steps", 0).load()
    assert CacheFile("steps", 1).load() is None
