"""The options of the command line. ``parser.py`` says which command has which."""

from __future__ import annotations

from wheelguard.cli.arguments import (
    Option,
    choice,
    count,
    flag,
    optional_positional,
    positional,
    positionals,
    remainder,
    repeatable,
    required_text,
    seconds,
    text,
)
from wheelguard.reporting.formats import FORMATS, ReportFormat
from wheelguard.reporting.settings import ORDERS as ORDER_CHOICES
from wheelguard.reporting.settings import THRESHOLDS

# What check, fix and scan take

TARGETS = positionals(
    "targets",
    metavar="TARGET",
    help="a distribution, an import name, a wheel, a lock file, or the folder of a project, an "
    "environment or some wheels (default: this project or the active environment)",
)
PYTHON = text(
    "--python",
    metavar="PATH",
    help="the environment under test, by its interpreter or folder "
    "(default: the active environment)",
)
REQUIRE = repeatable(
    "--require",
    metavar="CAPABILITY",
    help="fail unless a target has this decoder, such as png or nvjpeg",
)
WITH = repeatable(
    "--with",
    metavar="REQUIREMENT",
    help="install this requirement into a scratch environment, and check there",
)
FILES_TO_INSTALL = repeatable(
    "-r",
    "--requirement",
    metavar="FILE",
    help="a lock file, pyproject.toml or requirements file: install what it lists into a scratch "
    "environment, and check there",
)
EXTRA = repeatable("--extra", metavar="NAME", help="also take this extra of the project")
GROUP = repeatable("--group", metavar="NAME", help="also take this dependency group of the project")
NO_DEV = flag(
    "--no-dev", help="leave out the project's default dependency groups, as for production"
)

# scan

FILES_TO_SCAN = repeatable(
    "-r",
    "--requirement",
    metavar="FILE",
    help="a lock file, pyproject.toml or requirements file: scan the wheels that it lists, and "
    "build nothing",
)
PLATFORM = text(
    "--platform",
    metavar="TAG",
    help="choose the wheels for another machine, such as win_amd64 or macosx_14_0_arm64",
)
ROOT = text(
    "--root",
    metavar="DIR|ARCHIVE",
    help="the system on which the packages will run: an unpacked image, or a tar file from "
    "docker export or docker save",
)
PYTHON_VERSION = text(
    "--python-version",
    metavar="X.Y",
    help="choose the wheels for this version of Python, which need not be installed",
)
NO_CACHE = flag("--no-cache", help="neither read nor write the cache of scans")

# check and fix

WITH_POPULAR = flag(
    "--with-popular",
    help="also check the targets before and after each of some widely used packages",
)
PROBE = repeatable(
    "--probe", metavar="FILE", help="run this script after the imports of each full order"
)
SAMPLE = repeatable("--sample", metavar="FILE", help="send this image through every decoder")
ORDERS = choice(
    "--orders",
    ORDER_CHOICES,
    default=None,  # the settings decide
    help="which import orders to run (default: auto, which is all for up to four targets)",
)
REPEAT = count(
    "--repeat",
    default=1,
    help="run each order N times, to catch a failure that does not come every time",
)
NO_DIAGNOSE = flag("--no-diagnose", help="neither prove causes nor try fixes")

# run

COMMAND_WORDS = remainder("words", metavar="COMMAND", help="such as: python train.py")
COMMAND_TIMEOUT = seconds(
    "--timeout", help="stop the command after this long, and show where it hangs (default: never)"
)
RERUN = flag("--rerun", help="if the command fails, repeat it to prove the cause and try the fixes")
PASS_STATUS = flag(
    "--pass-status",
    help="exit with the command's own status, whatever the report says "
    "(128+N after signal N, 124 after --timeout)",
)

# repair

WHEEL = positional(
    "wheel",
    metavar="WHEEL",
    help="the wheel to repair, which is not changed; or a name or a requirement, to fetch its "
    "wheel",
)
WHEEL_DIR = required_text("--wheel-dir", metavar="DIR", help="the folder for the new wheels")
FIX_WHEEL_DIR = text(
    "--wheel-dir",
    metavar="DIR",
    help="the folder for the new wheels (default with --apply: wheelguard-wheels in the project)",
)
APPLY = flag("--apply", help="write the verified fixes into the project, and update its lock file")
REPAIR_WITH = repeatable(
    "--with",
    metavar="REQUIREMENT",
    help="check the result beside this package, and keep the names that it uses",
)
REPAIR_PYTHON = text(
    "--python", metavar="PATH", help="the interpreter to check on (default: the active environment)"
)

# matrix, report and explain

SCENARIOS = positionals(
    "scenarios", metavar="SCENARIO", help="a file or a folder (default: matrix)"
)
ALL_SCENARIOS = flag("--all", help="also run the scenarios that are marked slow")
SAVED_REPORT = positional("file", metavar="REPORT.json", help="a report that --format json wrote")
RULE = optional_positional("rule", metavar="RULE")

# Diagnosis and limits

BUDGET = seconds("--budget", help="the time for diagnosis (default: 300)")
TRY_PINS = flag(
    "--try-pins", help="download other releases, or the missing system packages, and try them"
)
STEP_TIMEOUT = seconds(
    "--timeout",
    help="how long one import or probe may take before it counts as a hang (default: 90)",
)
JOBS = count("--jobs", default=None, help="how many runs at a time (default: one for each core)")

# The report

FORMAT: Option[ReportFormat] = choice("--format", FORMATS, default="text", help="default: text")
MATRIX_FORMAT = choice("--format", ("text", "json"), default="text", help="default: text")
OUTPUT = text("--output", metavar="FILE", help="write the report to a file")
VERBOSE = flag(
    "-v", "--verbose", help="also show every finding in full, every run, and the inventory"
)
BASELINE = text(
    "--baseline",
    metavar="FILE",
    help="a saved report, an earlier lock file, or the previous wheel: only new findings fail",
)
FAIL_ON = choice(
    "--fail-on",
    THRESHOLDS,
    default=None,  # the settings decide
    help="the lowest severity that gives exit status 1 (default: error)",
)

# Standard error, for every command

DEBUG = flag(
    "--debug",
    help="log each step, process and experiment to standard error, and where the time went",
)
QUIET = flag("--quiet", help="show no progress; with --debug, leave the steps out of the log")
