"""Write a guard's wheel, the same byte for byte for the same fixes."""

from __future__ import annotations

import base64
import hashlib
import json
import stat
import textwrap
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelguard.guard import NAME, PACKAGE, RECORD, start_up_files
from wheelguard.guard.record import GuardFix, guarded_modules, to_json, with_packages
from wheelguard.text.escapes import one_line

_RUNTIME = Path(__file__).with_name("runtime")
_METADATA = """\
Metadata-Version: 2.1
Name: {name}
Version: {version}
Summary: Fixes for conflicts between native libraries, written by wheelguard fix
Classifier: Private :: Do Not Upload
Requires-Python: >=3.7
"""
_WHEEL = "Wheel-Version: 1.0\nGenerator: wheelguard\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_FUNCTION = """

# {advice}
def {name}():
{body}


FIXES.append(Fix({name}, modules={modules}, verified_on={releases}))
"""


def write_guard(fixes: Sequence[GuardFix], folder: Path) -> Path:
    """Write the wheel into a folder.

    Its version has a hash of the contents, so an installer replaces any other guard. No public
    index may hold such a version.
    """
    modules = guarded_modules(fixes)
    files = {
        **start_up_files(modules),
        **{
            f"{PACKAGE}/{each.name}": each.read_text("utf-8")
            for each in sorted(_RUNTIME.glob("*.py"))
        },
        RECORD: to_json(fixes),
    }
    start = f"{PACKAGE}/__init__.py"
    files[start] = files[start].replace('" = ()\n', f'" = {tuple(modules)!a}\n', 1)
    files[f"{PACKAGE}/verified_fixes.py"] += "".join(_functions(fixes))

    # A letter comes first, or installers would drop the zeros before a hash that has only digits.
    version = f"1+h{hashlib.sha256(json.dumps(files).encode()).hexdigest()[:8]}"
    info = f"{PACKAGE}-{version}.dist-info"
    files[f"{info}/METADATA"] = _METADATA.format(name=NAME, version=version)
    files[f"{info}/WHEEL"] = _WHEEL
    files[f"{info}/RECORD"] = "".join(map(_record_line, files.items())) + f"{info}/RECORD,,\n"
    path = folder / f"{PACKAGE}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, text in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            wheel.writestr(entry, text)
    return path


def _functions(fixes: Sequence[GuardFix]) -> Iterator[str]:
    """Yield the source of a function for each different hook."""
    count = 0
    for fix in fixes:
        modules = defaultdict(list)
        for hook in fix.hooks:
            modules[hook.before, hook.after].append(hook.module)
        for (before, after), own in modules.items():
            count += 1
            yield _FUNCTION.format(
                advice=one_line(fix.advice),
                name=f"fix_{count}",
                body=textwrap.indent(f"{before}\nyield\n{after}".strip(), " " * 4),
                modules=json.dumps(with_packages(own)),
                releases=json.dumps(fix.releases),
            )


def _record_line(file: tuple[str, str]) -> str:
    name, data = file[0], file[1].encode()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"
