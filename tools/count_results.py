"""Count the scenarios that have an error, a proven cause and a verified fix.

The input is what ``wheelguard matrix --all --format json`` writes, in one file or in several.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass
class ScenarioErrors:
    """The errors of one scenario. Those of a grid come from all its cells."""

    errors: list[Json] = field(default_factory=list)

    @property
    def rules(self) -> list[str]:
        return sorted({error["rule"] for error in self.errors})

    @property
    def is_proven(self) -> bool:
        return all(error["evidence"] == "proven" for error in self.errors)

    @property
    def verified_kinds(self) -> list[str]:
        """The kinds of fix for users that were verified for some error."""
        kinds = set()
        for error in self.errors:
            kinds.update(verified_kinds(error))
        return sorted(kinds)

    @property
    def has_verified_fix(self) -> bool:
        return all(verified_kinds(error) for error in self.errors)


def verified_kinds(error: Json) -> set[str]:
    """Return the kinds of an error's verified fixes for users."""
    for_users = [fix for fix in error["fixes"] if fix["audience"] == "user"]
    return {fix["kind"] for fix in for_users if fix["status"] == "verified"}


def read_entries(files: Iterable[Path]) -> list[Json]:
    """Return an entry for each scenario or cell. A later file replaces an earlier result."""
    entries = {}
    for file in files:
        for entry in json.loads(file.read_text("utf-8"))["scenarios"]:
            cell = json.dumps(entry["cell"], sort_keys=True)
            entries[entry["name"], cell] = entry
    return list(entries.values())


def errors_by_scenario(entries: Iterable[Json]) -> dict[str, ScenarioErrors]:
    """Collect the errors under the names of their scenarios."""
    scenarios: dict[str, ScenarioErrors] = defaultdict(ScenarioErrors)
    for entry in entries:
        if entry["report"] is None:  # the scenario did not run
            continue
        for finding in entry["report"]["findings"]:
            if finding["severity"] == "error":
                scenarios[entry["name"]].errors.append(finding)
    return scenarios


def print_results(scenarios: dict[str, ScenarioErrors]) -> None:
    """Print a table in Markdown, and then the totals."""
    print("| Scenario | Rule | Proven | Verified fixes |")
    print("| --- | --- | --- | --- |")
    for name, scenario in sorted(scenarios.items()):
        proven = "yes" if scenario.is_proven else "no"
        kinds = ", ".join(scenario.verified_kinds) or "none"
        print(f"| {name} | {', '.join(scenario.rules)} | {proven} | {kinds} |")

    proven_names = [name for name, scenario in scenarios.items() if scenario.is_proven]
    fixed_names = [name for name, scenario in scenarios.items() if scenario.has_verified_fix]
    print()
    print(f"Scenarios with an error: {len(scenarios)}")
    print(f"With a proven cause for every error: {len(proven_names)}")
    print(f"With a verified fix for users for every error: {len(fixed_names)}")


def main() -> int:
    """Return 1 if a scenario did not meet its expectation, since the totals are then unsound."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument(
        "--skip", action="append", default=[], metavar="NAME", help="leave a scenario out"
    )
    arguments = parser.parse_args()

    entries = read_entries(arguments.files)
    counted = [entry for entry in entries if entry["name"] not in arguments.skip]
    print_results(errors_by_scenario(counted))

    status = 0
    for entry in counted:
        if entry["status"] != "met":
            print(f"{entry['name']} is {entry['status']}: {entry['detail']}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
