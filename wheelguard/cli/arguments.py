"""Typed access to argparse: the kinds of option, and the values that a user gave for them."""

from __future__ import annotations

import argparse
import math
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, cast

Value = TypeVar("Value")
Default = TypeVar("Default")

CommandName = Literal["check", "fix", "scan", "run", "repair", "matrix", "report", "explain"]


class Option(Generic[Value]):
    """An option or a positional argument, with the type of its value.

    The functions of this module make the instances. Each pairs argparse's settings with the type
    that those settings give.
    """

    def __init__(self, *names: str, **settings: Any) -> None:
        self._names = names
        self._settings = settings

    def add_to(self, parser: argparse.ArgumentParser) -> str:
        """Add the option to a parser, and return the name under which argparse stores it."""
        return parser.add_argument(*self._names, **self._settings).dest


class Arguments:
    """A parsed command line. ``arguments[option]`` is an option's value, with its type."""

    def __init__(self, command: CommandName, values: Mapping[Option[Any], object]) -> None:
        self.command = command
        self._values = values

    def __getitem__(self, option: Option[Value]) -> Value:
        return cast(Value, self._values[option])


def flag(*names: str, help: str) -> Option[bool]:
    """Define an option that takes no value."""
    return Option(*names, action="store_true", help=help)


def text(name: str, *, metavar: str, help: str) -> Option[str | None]:
    """Define an option that takes any text."""
    return Option(name, metavar=metavar, help=help)


def required_text(name: str, *, metavar: str, help: str) -> Option[str]:
    """Define an option that takes any text, and that must be given."""
    return Option(name, required=True, metavar=metavar, help=help)


def repeatable(*names: str, metavar: str, help: str) -> Option[list[str]]:
    """Define an option that may be given several times."""
    return Option(*names, action="append", default=[], metavar=metavar, help=f"{help} (repeatable)")


def choice(
    name: str, choices: Sequence[Value], *, default: Default, help: str
) -> Option[Value | Default]:
    """Define an option that takes one of some words."""
    return Option(name, choices=choices, default=default, help=help)


def seconds(name: str, *, help: str) -> Option[float | None]:
    """Define an option that takes a positive number of seconds."""
    return Option(name, type=_parse_seconds, metavar="SECONDS", help=help)


def count(name: str, *, default: Default, help: str) -> Option[int | Default]:
    """Define an option that takes a positive whole number."""
    return Option(name, type=_parse_count, default=default, metavar="N", help=help)


def positional(name: str, *, metavar: str, help: str) -> Option[str]:
    """Define a positional argument that must be given."""
    return Option(name, metavar=metavar, help=help)


def optional_positional(name: str, *, metavar: str) -> Option[str | None]:
    """Define a positional argument that may be left out."""
    return Option(name, nargs="?", metavar=metavar)


def positionals(name: str, *, metavar: str, help: str) -> Option[list[str]]:
    """Define any number of positional arguments."""
    return Option(name, nargs="*", metavar=metavar, help=help)


def remainder(name: str, *, metavar: str, help: str) -> Option[list[str]]:
    """Define an argument that takes all remaining words, even those that look like options."""
    return Option(name, nargs=argparse.REMAINDER, metavar=metavar, help=help)


def _parse_seconds(word: str) -> float:
    error = argparse.ArgumentTypeError(f"{word!r} is not a positive number of seconds")
    try:
        number = float(word)
    except ValueError:
        raise error from None
    if not math.isfinite(number) or number <= 0:
        raise error
    return number


def _parse_count(word: str) -> int:
    if not word.isdecimal() or int(word) == 0:
        raise argparse.ArgumentTypeError(f"{word!r} is not a positive whole number")
    return int(word)
