"""The guard: a generated distribution that applies verified fixes when a package is imported."""

NAME = "wheelguard-guard"
PACKAGE = "wheelguard_guard"
#: The file that says what the guard does, and on which releases that was verified.
RECORD = f"{PACKAGE}/record.json"

# Python runs only single lines of a .pth file, hence the lambdas. The line does not call install(),
# because importing the package would cost 3 ms at every start where it has no bytecode.
# Do not change this text: an installed guard whose file differs from it counts as damaged.
_PTH = """\
# Hands the modules that have a fix to {package}. It does what {package}.install() does.
import _frozen_importlib as machinery; machinery._find_spec = (lambda find: lambda name, *more, \
**named: (lambda spec: __import__({package!a}).guarded(spec) if spec and name in {modules!a} \
else spec)(find(name, *more, **named)))(machinery._find_spec)
"""


def start_up_files(modules: list[str]) -> dict[str, str]:
    """Return the files that start a guard. From 3.15 on, Python runs only the second (PEP 829)."""
    return {
        f"{PACKAGE}.pth": _PTH.format(package=PACKAGE, modules=tuple(modules)),
        f"{PACKAGE}.start": f"{PACKAGE}:install\n",
    }
