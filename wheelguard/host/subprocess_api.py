"""Do wheelguard's work outside the caller's process, which must not load NumPy or Pillow."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from wheelguard.errors import WheelguardError
from wheelguard.host.process_log import ProcessLog

# The working folder is removed from sys.path, because it could shadow a dependency. The pipes
# get UTF-8, since their usual encoding on Windows lacks most characters.
_MAIN = (
    "import sys; sys.path[:] = [*filter(None, sys.path), sys.argv.pop(1)]; "
    "[each.reconfigure(encoding='utf-8', errors=each.errors) "
    "for each in (sys.stdin, sys.stdout, sys.stderr) if hasattr(each, 'reconfigure')]; "
    "from {module} import main; sys.exit(main())"
)


def call(module: str, arguments: Sequence[str], stdin: str = "") -> dict[str, Any]:
    """Run a module's ``main``, and return the JSON document that it prints, or raise its error."""
    home = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    command = [sys.executable, "-c", _MAIN.format(module=module), home, *arguments]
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
    _, found, rest = output.partition('{\n  "schema_version"')  # a .pth file may print too
    if not found:
        message = errors.rpartition("wheelguard: error: ")[2].strip()
        raise WheelguardError(message or f"wheelguard ended with status {process.returncode}")
    document: dict[str, Any] = json.JSONDecoder().raw_decode(found + rest)[0]
    return document
