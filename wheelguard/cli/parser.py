"""Parse the command line, as ``arguments.toml`` describes it."""

from __future__ import annotations

import argparse
import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import wheelguard
from wheelguard.errors import WheelguardError
from wheelguard.reporting.formats import FORMATS
from wheelguard.reporting.settings import ORDERS, THRESHOLDS
from wheelguard.text import toml


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise WheelguardError(f"{message} (see {self.prog} --help)")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


#: What the words under ``type`` and ``choices`` stand for.
_NAMED = {
    "seconds": _seconds,
    "count": _count,
    "formats": FORMATS,
    "thresholds": THRESHOLDS,
    "orders": ORDERS,
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return the parsed arguments. Options may stand before, between or after the targets."""
    table = toml.load(Path(__file__).with_name("arguments.toml"))
    parser = _Parser(prog="wheelguard", description=wheelguard.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"%(prog)s {wheelguard.__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, texts in table["commands"].items():
        command = subparsers.add_parser(
            name, description=texts["help"], allow_abbrev=False, **texts
        )
        command.set_defaults(command=name)
    commands = subparsers.choices
    for argument in table["arguments"]:
        names, command_names = argument.pop("names"), argument.pop("commands")
        for key in ("type", "choices"):
            if isinstance(argument.get(key), str):
                argument[key] = _NAMED[argument[key]]
        for name in command_names:
            commands[name].add_argument(*names, **argument)
    if argv and argv[0] in commands and argv[0] != "run" and "--" not in argv:
        return commands[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)
