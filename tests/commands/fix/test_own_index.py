"""A repaired package stays on its own index, and its original comes from there."""

import base64
import functools
import http.server
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support import specimens
from tests.support.lab import module
from wheelguard.commands.fix import install_lines, repair_limits
from wheelguard.commands.selection import Selection
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.download import download
from wheelguard.model import Host
from wheelguard.text import toml

HOST = Host("python", "3.11.7", "glibc 2.36", "x86_64")
REPAIRED = Path("old-1.0-cp311-cp311-linux_x86_64.whl")
HERE = "sys_platform == 'linux' and platform_machine == 'x86_64' and python_version == '3.11'"
ELSEWHERE = "sys_platform != 'linux' or platform_machine != 'x86_64' or python_version != '3.11'"
PROJECT = '[project]\nname = "app"\nversion = "1"\nrequires-python = ">=3.10"\n'
OWN_INDEX = '[[tool.uv.index]]\nname = "own"\nurl = "URL/own"\nexplicit = true\n'
ORIGINAL = "URL/own/old/old-1.0-py3-none-any.whl"


class Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        password = "Basic " + base64.b64encode(b"me:word").decode()
        if self.path.startswith("/secret") and self.headers["Authorization"] != password:
            return self.send_error(401)
        return super().send_head()

    def log_message(self, *_):
        pass


@pytest.fixture
def write(lab, monkeypatch):
    """Write files that name indexes by URL. Each index has another `old`."""
    for index in ("public", "own", "secret"):
        folder = lab.folder / "www" / index / "old"
        folder.mkdir(parents=True)
        shutil.copy(lab.wheel(module("old", f"# {index}"), "py3-none-any"), folder)
    shutil.copy(lab.wheel(module("old", "# repaired"), "cp311-cp311-linux_x86_64"), REPAIRED)
    handler = functools.partial(Handler, directory=lab.folder / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        host = f"127.0.0.1:{server.server_port}"
        monkeypatch.delenv("UV_OFFLINE")
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://{host}/public")

        def write_files(files):
            for name, text in files.items():
                Path(name).write_text(text.replace("URL", "http://HOST").replace("HOST", host))

        yield write_files
        server.shutdown()


def printed(chosen=None):
    return install_lines.instructions([REPAIRED], chosen or Selection(), HOST, None)


def fetched(lab):
    found = download("old", find_interpreter(None), lab.folder, Path())
    with zipfile.ZipFile(found.wheel.path) as wheel:
        return wheel.read("old/__init__.py").decode().removeprefix("# ")


@pytest.mark.parametrize(
    "source",
    [
        '{ index = "own" }',
        f'{{ url = "{ORIGINAL}" }}',
        """[{ index = "own", marker = "os_name == 'nt'" },
            { index = "own", marker = "os_name != 'nt'" }]""",
    ],
    ids=["index", "url", "list"],
)
def test_uv_keeps_other_machines_on_the_packages_own_source(write, source):
    start = f'{PROJECT}dependencies = ["old"]\n{OWN_INDEX}[tool.uv.sources]\n'
    write({"pyproject.toml": f"{start}old = {source}\n"})
    entries, _ = printed()
    write({"pyproject.toml": start + "\n".join(entries.lines)})

    subprocess.run([find_uv_bin(), "--quiet", "lock", "--python", sys.executable], check=True)

    lock = toml.load(Path("uv.lock"))
    own, local = sorted(
        (package["source"] for package in lock["package"] if package["name"] == "old"),
        key=lambda locked: "path" in locked,
    )
    assert "/own" in str(own)
    assert local == {"path": str(REPAIRED)}
    assert printed()[0] == entries  # a second fix changes nothing


def test_the_build_of_another_extra_is_not_replaced():
    Path("pyproject.toml").write_text(
        f"{PROJECT}{OWN_INDEX}[tool.uv.sources]\n"
        'old = [{ index = "own", extra = "cpu" }, { index = "other", extra = "gpu" }]'
    )
    Path("uv.lock").write_text(
        '[[package]]\nname = "old"\nversion = "1.0"\nsource = { registry = "URL/own" }'
    )
    entries, _ = printed()

    assert toml.loads(entries.lines[0])["old"] == [
        {"path": str(REPAIRED), "marker": HERE, "extra": "cpu"},
        {"index": "own", "extra": "cpu", "marker": ELSEWHERE},
        {"index": "other", "extra": "gpu"},
    ]


def test_a_workspace_members_own_source_is_changed_in_its_own_file():
    Path("member").mkdir()
    Path("pyproject.toml").write_text("[tool.uv.workspace]")
    Path("member/pyproject.toml").write_text(
        f'{PROJECT}[tool.uv.sources]\nold = {{ index = "own" }}'
    )
    entries, _ = printed(Selection(python=".venv", home=Path("member")))

    assert entries.sentence.startswith("In member/pyproject.toml")
    assert toml.loads(entries.lines[0])["old"] == [
        {"path": f"../{REPAIRED}", "marker": HERE},
        {"index": "own", "marker": ELSEWHERE},
    ]


def test_poetry_keeps_the_source_the_group_and_the_extras():
    Path("pyproject.toml").write_text(
        "[tool.poetry.group.test.dependencies]\n"
        'Old = { version = "^1.0", source = "own", extras = ["all"] }\n'
    )
    entries, _ = printed()

    assert "[tool.poetry.group.test.dependencies], in place of" in entries.sentence
    assert toml.loads(entries.lines[0])["old"] == [
        {"path": str(REPAIRED), "markers": HERE, "extras": ["all"]},
        {"version": "^1.0", "source": "own", "extras": ["all"], "markers": ELSEWHERE},
    ]


def test_poetry_keeps_the_url_of_a_standard_requirement():
    url = "git+https://example.invalid/old@v1"
    Path("pyproject.toml").write_text(f'{PROJECT}dependencies = ["old @ {url}"]\n[tool.poetry]\n')
    requirements, _, _ = printed()

    lines = [line.replace("old@ ", "old @ ") for line in requirements.lines]
    assert lines == [f'"old @ {url} ; {ELSEWHERE}",', f'"old; {HERE}",']


def test_hashes_in_an_included_file_are_seen():
    REPAIRED.touch()
    Path("requirements.txt").write_text("-r base.txt\n")
    Path("base.txt").write_text("old==1.0 \\\n    --hash=sha256:00\n")
    chosen = Selection(requirement_files=["requirements.txt"])
    _, added, replaced = printed(chosen)

    assert added.lines[0].startswith(f"./{REPAIRED} ; {HERE} --hash=sha256:e3b0c442")
    assert replaced.sentence.startswith("In base.txt")
    assert replaced.lines == [f"old==1.0 ; {ELSEWHERE} \\\n    --hash=sha256:00"]

    Path("base.txt").write_text("old==1.0  # no --hash here\n")
    assert printed(chosen)[-1].lines == [f"./{REPAIRED} ; {HERE}"]


ORIGINS = {
    "uv-marker": {
        "pyproject.toml": f"""{OWN_INDEX}[tool.uv.sources]
            old = [{{ git = "URL/none", marker = "python_version < '3'" }},
                   {{ index = "own", marker = "python_version >= '3'" }}]"""
    },
    "uv-lock": {"uv.lock": '[[package]]\nname = "old"\nsource = { registry = "URL/own" }'},
    "poetry-lock": {
        "poetry.lock": '[[package]]\nname = "old"\n'
        'source = { type = "legacy", url = "URL/own", reference = "my own" }'
    },
    "poetry-primary": {"pyproject.toml": '[[tool.poetry.source]]\nname = "a"\nurl = "URL/own"'},
    "pylock": {"pylock.toml": f'[[packages]]\nname = "old"\nwheels = [{{ url = "{ORIGINAL}" }}]'},
    "pip-include": {"requirements.txt": "-r base.txt", "base.txt": "-i URL/own\nold"},
    "pip-url": {"requirements.txt": f"old @ {ORIGINAL}"},
}


@pytest.mark.parametrize("name", ORIGINS)
def test_the_original_comes_from_the_packages_own_index(lab, write, name):
    write(ORIGINS[name])
    assert fetched(lab) == "own"


def test_an_index_gets_its_credentials(lab, write, monkeypatch):
    write({"requirements.txt": "--index-url http://me:word@HOST/secret\nold"})
    assert fetched(lab) == "secret"

    index = OWN_INDEX.replace("URL/own", "URL/secret")
    write({"pyproject.toml": f'{index}[tool.uv.sources]\nold = {{ index = "own" }}'})
    monkeypatch.setenv("UV_INDEX_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OWN_PASSWORD", "word")
    assert fetched(lab) == "secret"


def test_the_public_index_is_no_substitute_for_the_packages_own(lab, write):
    write({"pyproject.toml": f'{OWN_INDEX}[tool.uv.sources]\nold = {{ index = "own" }}'})
    shutil.rmtree(lab.folder / "www/own/old")
    with pytest.raises(WheelguardError, match="could not fetch"):
        fetched(lab)


@pytest.mark.parametrize(
    ("files", "tag", "others"),
    [
        ({"uv.lock": 'requires-python = ">=3.10,<3.13"'}, "cp311-cp311", "3.10 and 3.12"),
        ({"pyproject.toml": PROJECT}, "cp311-cp311", "3.10, 3.12, 3.13, 3.14 and later releases"),
        ({"pyproject.toml": PROJECT}, "cp311-abi3", "3.10"),
        ({".python-version": "3.11.7\n3.9.13\n"}, "cp311-cp311", "3.9"),
        ({"uv.lock": 'requires-python = "==3.11.*"'}, "cp311-cp311", None),
        ({"pyproject.toml": PROJECT}, "py3-none", None),
    ],
)
def test_the_projects_other_pythons_are_named(files, tag, others):
    for name, text in files.items():
        Path(name).write_text(text)
    wheel = Path(f"old-1.0-{tag}-linux_x86_64.whl")
    text = " ".join(repair_limits.describe_limits([wheel], Selection(), HOST))

    assert re.findall(r"also allows Python (.*?), where", text) == ([others] if others else [])


def test_fix_fetches_from_a_named_files_index_and_says_the_limits(lab, cli):
    Path("app/wheels").mkdir(parents=True)
    for package in specimens.hashed_pair(lab):
        shutil.copy(lab.wheel(package), "app/wheels")
    Path("app/listed.txt").write_text("--find-links wheels\none\ntwo\n")

    result = cli("fix", "-r", "app/listed.txt", "--wheel-dir=out")

    words = " ".join(result.out.split())
    assert result.status == 0, result.out + result.err
    assert "Other Pythons and platforms get the original" in words
    assert "stops upgrades" in words
