"""Show the lines of a generated script as the lines of the test that they were taken from."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

#: What follows a file's name in a traceback, a syntax error and a warning, and the line's number.
_LINE_NUMBER = r'(?P<separator>", line |, line |:)(?P<line>\d+)'


class WrittenAt(NamedTuple):
    """The line of the user's file on which some code was written."""

    file: str
    line: int


@dataclass(frozen=True)
class Script:
    """The file that runs for one call of ``import_order.run``."""

    file: str
    #: The line of the test that makes the call.
    call: WrittenAt
    #: For each line of a generated file, where it was written. Empty for the user's own script.
    places: Sequence[WrittenAt] = ()

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Script:
        """Rebuild a script whose fields were sent as JSON."""
        places = [WrittenAt(file, line) for file, line in data["places"]]
        call_file, call_line = data["call"]
        return cls(data["file"], WrittenAt(call_file, call_line), places)

    @property
    def is_generated(self) -> bool:
        """Whether the plugin has written the file, from a function or from source text."""
        return bool(self.places)

    def place(self, line: int) -> WrittenAt:
        """Return where a line of the script was written."""
        if not self.is_generated:
            return WrittenAt(self.file, line)
        if 1 <= line <= len(self.places):
            return self.places[line - 1]
        # Some lines, such as the call of the function, were written nowhere.
        return self.call

    def translate(self, text: str) -> str:
        """Replace the generated file in tracebacks, warnings and messages."""
        if not self.is_generated:
            return text

        def original_place(reference: re.Match[str]) -> str:
            place = self.place(int(reference["line"]))
            return f"{place.file}{reference['separator']}{place.line}"

        full_path = re.escape(self.file)
        # A syntax error names the file without its folder, after a parenthesis.
        bare_name = rf"(?<=\(){re.escape(os.path.basename(self.file))}"
        text = re.sub(f"(?:{full_path}|{bare_name}){_LINE_NUMBER}", original_place, text)
        return text.replace(self.file, self.call.file)

    def translate_data(self, data: Any) -> Any:
        """Replace the generated file in all of a report's plain data."""
        if isinstance(data, str):
            return self.translate(data)
        if isinstance(data, (list, tuple)):
            return [self.translate_data(item) for item in data]
        if not isinstance(data, dict):
            return data

        is_place_in_script = data.get("file") == self.file and "line" in data
        if self.is_generated and is_place_in_script:
            place = self.place(data["line"])
            return {"file": place.file, "line": place.line}
        return {key: self.translate_data(value) for key, value in data.items()}
