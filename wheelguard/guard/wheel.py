"""Write a guard's wheel, the same byte for byte for the same fixes."""

from __future__ import annotations

import base64
import hashlib
import json
import stat
import textwrap
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wheelguard.guard import NAME, PACKAGE, RECORD, START_UP_FILES
from wheelguard.guard.record import GuardFix, guarded_modules, to_json, version_of, with_packages
from wheelguard.text.escapes import one_line

_RUNTIME = Path(__file__).with_name("runtime")
#: A zip file has the Unix mode in the upper half of an entry's attributes.
_FILE_ATTRIBUTES = (stat.S_IFREG | 0o644) << 16

_METADATA = """\
Metadata-Version: 2.1
Name: {name}
Version: {version}
Summary: Fixes for conflicts between native libraries, written by wheelguard fix
Classifier: Private :: Do Not Upload
Requires-Python: >=3.7
"""
_WHEEL = """\
Wheel-Version: 1.0
Generator: wheelguard
Root-Is-Purelib: true
Tag: py3-none-any
"""
_MODULES = """

MODULES = {modules!a}
"""
_FUNCTION = """

# {advice}
def {name}():
{body}


FIXES.append(VerifiedFix({name}, modules={modules}, verified_on={releases}, platform={platform}))
"""


def write_guard(fixes: Sequence[GuardFix], folder: Path) -> Path:
    """Write the guard's wheel into a folder, and return its path."""
    files = _installed_files(fixes)
    version = version_of(files)

    dist_info = f"{PACKAGE}-{version}.dist-info"
    files[f"{dist_info}/METADATA"] = _METADATA.format(name=NAME, version=version)
    files[f"{dist_info}/WHEEL"] = _WHEEL
    record_lines = [_record_line(name, text) for name, text in files.items()]
    record_lines.append(f"{dist_info}/RECORD,,\n")
    files[f"{dist_info}/RECORD"] = "".join(record_lines)

    path = folder / f"{PACKAGE}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            entry = zipfile.ZipInfo(name)  # unlike a plain name, this gives a fixed date
            entry.external_attr = _FILE_ATTRIBUTES
            wheel.writestr(entry, text)
    return path


def _installed_files(fixes: Sequence[GuardFix]) -> dict[str, str]:
    """Return the text of each file of the guard, apart from the wheel's metadata."""
    modules = guarded_modules(fixes)
    # The modules are listed in __init__.py, since a further file would slow Python's start down.
    generated_endings = {
        "__init__.py": _MODULES.format(modules=tuple(modules)),
        "verified_fixes.py": _source_of_fixes(fixes),
    }
    files = dict(START_UP_FILES)
    for path in sorted(_RUNTIME.glob("*.py")):
        ending = generated_endings.get(path.name, "")
        files[f"{PACKAGE}/{path.name}"] = path.read_text("utf-8") + ending
    files[RECORD] = to_json(fixes)
    return files


def _source_of_fixes(fixes: Sequence[GuardFix]) -> str:
    """Return a function for each hook. The hooks of a fix share one if their code is the same."""
    functions: list[str] = []
    for fix in fixes:
        modules_by_code = defaultdict(list)
        for hook in fix.hooks:
            modules_by_code[hook.before, hook.after].append(hook.module)
        for (before, after), modules in modules_by_code.items():
            body = f"{before}\nyield\n{after}".strip()
            # The advice and the names come from wheels, so they are escaped.
            function = _FUNCTION.format(
                advice=one_line(fix.advice),
                name=f"fix_{len(functions) + 1}",
                body=textwrap.indent(body, "    "),
                modules=json.dumps(with_packages(modules)),
                releases=json.dumps(fix.releases),
                platform=json.dumps(fix.platform),
            )
            functions.append(function)
    return "".join(functions)


def _record_line(name: str, text: str) -> str:
    data = text.encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"
