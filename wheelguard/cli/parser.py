"""Define the commands, and parse the command line."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import wheelguard
from wheelguard.cli import options
from wheelguard.cli.arguments import Arguments, CommandName, Option
from wheelguard.errors import WheelguardError


class CommandDefinition(NamedTuple):
    """A command's texts and options, in the order of ``--help``."""

    name: CommandName
    help: str
    options: Sequence[Option[Any]]
    usage: str | None = None
    epilog: str | None = None


_COMMON_OPTIONS = (options.DEBUG, options.QUIET)
_REPORT_OPTIONS = (
    options.FORMAT,
    options.OUTPUT,
    options.VERBOSE,
    options.BASELINE,
    options.FAIL_ON,
)

COMMANDS = (
    CommandDefinition(
        name="check",
        help="import packages in every order, probe them, and explain what fails",
        epilog="check imports the targets, and so runs their code.",
        options=(
            options.TARGETS,
            options.PYTHON,
            options.REQUIRE,
            options.WITH,
            options.FILES_TO_INSTALL,
            options.EXTRA,
            options.GROUP,
            options.NO_DEV,
            options.WITH_POPULAR,
            options.PROBE,
            options.SAMPLE,
            options.ORDERS,
            options.REPEAT,
            options.NO_DIAGNOSE,
            options.BUDGET,
            options.TRY_PINS,
            options.STEP_TIMEOUT,
            options.JOBS,
            *_REPORT_OPTIONS,
        ),
    ),
    CommandDefinition(
        name="fix",
        help="write wheels and pins that remove the errors of check, in every process",
        epilog="fix runs the packages' code. "
        "It never changes the environment, and changes the project's files only with --apply.",
        options=(
            options.TARGETS,
            options.PYTHON,
            options.WITH,
            options.FILES_TO_INSTALL,
            options.EXTRA,
            options.GROUP,
            options.NO_DEV,
            options.PROBE,
            options.SAMPLE,
            options.ORDERS,
            options.REPEAT,
            options.FIX_WHEEL_DIR,
            options.APPLY,
            options.BASELINE,
            options.BUDGET,
            options.TRY_PINS,
            options.STEP_TIMEOUT,
            options.JOBS,
        ),
    ),
    CommandDefinition(
        name="scan",
        help="list what wheels bundle and predict what collides, without running them",
        options=(
            options.TARGETS,
            options.PYTHON,
            options.REQUIRE,
            options.FILES_TO_SCAN,
            options.EXTRA,
            options.GROUP,
            options.NO_DEV,
            options.ROOT,
            options.PLATFORM,
            options.PYTHON_VERSION,
            options.NO_CACHE,
            *_REPORT_OPTIONS,
        ),
    ),
    CommandDefinition(
        name="run",
        help="run your own command once, watch it, and explain how it ended",
        usage="%(prog)s [OPTION ...] -- COMMAND ...",
        epilog="A report in text goes to standard error, so that the command keeps its output.",
        options=(
            options.COMMAND_WORDS,
            options.COMMAND_TIMEOUT,
            options.RERUN,
            options.PASS_STATUS,
            options.BUDGET,
            *_REPORT_OPTIONS,
        ),
    ),
    CommandDefinition(
        name="repair",
        help="write a copy of a wheel whose bundled libraries cannot collide",
        epilog="repair runs the wheel's code. If you publish the wheel, rebuild it instead.",
        options=(options.WHEEL, options.WHEEL_DIR, options.REPAIR_WITH, options.REPAIR_PYTHON),
    ),
    CommandDefinition(
        name="matrix",
        help="run scenario files and compare them with what they expect",
        options=(
            options.SCENARIOS,
            options.ALL_SCENARIOS,
            options.STEP_TIMEOUT,
            options.JOBS,
            options.MATRIX_FORMAT,
            options.OUTPUT,
            options.VERBOSE,
        ),
    ),
    CommandDefinition(
        name="report",
        help="write a report that was saved as JSON in another format",
        options=(options.SAVED_REPORT, *_REPORT_OPTIONS),
    ),
    CommandDefinition(
        name="explain",
        help="describe a rule, or list them all",
        options=(options.RULE,),
    ),
)


class _ArgumentParser(argparse.ArgumentParser):
    """Raises for bad arguments, so that they are reported like every other error."""

    def error(self, message: str) -> NoReturn:
        raise WheelguardError(f"{message} (see {self.prog} --help)")


def parse(argv: Sequence[str]) -> Arguments:
    """Return the parsed arguments. Options may stand before, between or after the targets."""
    parser = _ArgumentParser(prog="wheelguard", description=wheelguard.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"%(prog)s {wheelguard.__version__}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    # Defining the options of all commands takes longer than the parsing itself.
    named = [command for command in COMMANDS if argv and argv[0] == command.name]
    for command in named or COMMANDS:
        subparser = subparsers.add_parser(
            command.name,
            help=command.help,
            description=command.help,
            usage=command.usage,
            epilog=command.epilog,
            allow_abbrev=False,
        )
        destinations = {
            option: option.add_to(subparser) for option in (*command.options, *_COMMON_OPTIONS)
        }
        subparser.set_defaults(command=command.name, destinations=destinations)

    if argv and argv[0] in subparsers.choices and _can_be_intermixed(argv):
        # argparse intermixes only in a parser that has no subcommands.
        namespace = subparsers.choices[argv[0]].parse_intermixed_args(argv[1:])
    else:
        namespace = parser.parse_args(argv)
    stored = vars(namespace)
    values = {option: stored[name] for option, name in namespace.destinations.items()}
    return Arguments(namespace.command, values)


def _can_be_intermixed(argv: Sequence[str]) -> bool:
    """Tell whether options may follow the positional arguments."""
    if argv[0] == "run":
        return False  # the options after the user's command are that command's own
    return "--" not in argv
