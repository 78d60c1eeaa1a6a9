"""Turn the files of ``--probe`` into steps."""

from __future__ import annotations

import os
from collections.abc import Sequence

from wheelguard.errors import WheelguardError
from wheelguard.execution.records import OrderRecord, Step
from wheelguard.host import paths
from wheelguard.text.escapes import shell_word


def script_steps(files: Sequence[str]) -> tuple[Step, ...]:
    """Make a step of each file. Raises if a file is missing."""
    distinct_files = list(dict.fromkeys(files))
    for file in distinct_files:
        if not os.path.isfile(file):
            raise WheelguardError(f"the probe {file} is not a file")

    base_names = {os.path.basename(file) for file in distinct_files}
    has_unique_base_names = len(base_names) == len(distinct_files)
    steps = []
    for file in distinct_files:
        name = os.path.basename(file) if has_unique_base_names else file
        steps.append(Step("script", name, file=paths.absolute(file)))
    return tuple(steps)


def refuse_empty_probes(record: OrderRecord) -> None:
    """Raise if a run shows that a probe does not call its tests."""
    if not record.order:
        return  # without the imports, a probe may rightly find nothing to test
    for failure in record.failures:
        if failure.is_empty_probe:
            step = failure.step
            raise WheelguardError(
                f"the probe {step.name} {failure.detail}. A probe runs as a plain script, so add "
                "the calls to it. To watch a test suite, use: wheelguard run -- python -m pytest "
                f"{shell_word(step.file or step.name)}"
            )
