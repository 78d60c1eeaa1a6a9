"""Do wheelguard's work outside the caller's process, which must not load NumPy or Pillow."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from wheelguard.errors import WheelguardError
from wheelguard.host.process_log import ProcessLog

#: This is appended to the child's path. The caller may have found wheelguard through an entry of
#: sys.path that the child lacks.
IMPORT_ROOT = str(Path(__file__).parents[2])

# The empty entry of sys.path is the working folder, which could shadow a dependency. The pipes
# get UTF-8, since their usual encoding on Windows lacks most characters.
_SCRIPT = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry]
sys.path.append(sys.argv.pop(1))
for stream in (sys.stdin, sys.stdout, sys.stderr):
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(encoding="utf-8", errors=stream.errors)
from {module} import main
sys.exit(main())
"""
_DOCUMENT_START = '{\n  "schema_version"'
_ERROR_PREFIX = "wheelguard: error: "


def call(module: str, arguments: Sequence[str], stdin: str = "") -> dict[str, Any]:
    """Run a module's ``main``, and return the JSON document that it prints, or raise its error."""
    result = _run_main(module, arguments, stdin)
    # A .pth file may print too, so the document need not be all of the output.
    start = result.stdout.find(_DOCUMENT_START)
    if start < 0:
        message = result.stderr.rpartition(_ERROR_PREFIX)[2].strip()
        raise WheelguardError(message or f"wheelguard ended with status {result.returncode}")
    document: dict[str, Any] = json.JSONDecoder().raw_decode(result.stdout, start)[0]
    return document


def _run_main(
    module: str, arguments: Sequence[str], stdin: str
) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-c", _SCRIPT.format(module=module), IMPORT_ROOT, *arguments]
    with (
        ProcessLog(command) as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        try:
            log.started(process)
            output, errors = process.communicate(stdin)
        except BaseException:
            process.terminate()  # not kill: the process must end its children and clean up
            process.communicate()
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)
