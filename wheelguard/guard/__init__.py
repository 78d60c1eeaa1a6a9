"""The guard: a generated distribution that applies verified fixes when a package is imported."""

NAME = "wheelguard-guard"
PACKAGE = "wheelguard_guard"
#: The file that says what the guard does, and on which releases that was verified.
RECORD = f"{PACKAGE}/record.json"

# The line runs __init__.py from the folder of the .pth file, which `site` has as `sitedir`.
# An import would search `sys.path`, and would cost 3 ms at every start where there is no bytecode.
# Python reads the .pth files of a virtual environment twice, and the second time is skipped.
_PTH = f"""\
# Calls {PACKAGE}.install(), without the cost of an import.
import _frozen_importlib, _frozen_importlib_external, os, sys; \
guard_folder = os.path.join(sys._getframe(1).f_locals["sitedir"], "{PACKAGE}"); \
guard_file = os.path.join(guard_folder, "__init__.py"); \
guard_folder in getattr(_frozen_importlib, "_wheelguard_folders", ()) or exec(\
_frozen_importlib_external.FileLoader("", "").get_data(guard_file) + b"install()", \
{{"__name__": "{PACKAGE}", "__file__": guard_file}})
"""

#: The files that start a guard. From 3.15 on, Python runs only the second (PEP 829).
START_UP_FILES = {f"{PACKAGE}.pth": _PTH, f"{PACKAGE}.start": f"{PACKAGE}:install\n"}
