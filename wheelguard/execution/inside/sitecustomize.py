"""Start the watcher in each Python of a command, and then give way to the user's own file.

Any Python may come across this file, so it has only syntax that all of them know.
"""

import os
import sys

WATCHER_MODULES = (
    "wheelguard_watcher",
    "wheelguard_cpu",
    "wheelguard_events",
    "wheelguard_hooks",
    "wheelguard_hosts",
    "wheelguard_os",
    "wheelguard_overrides",
    "wheelguard_state",
)

here = os.path.dirname(os.path.abspath(__file__))
# This frees the name for the user's file. The variable keeps this module alive until its last line.
this_module = sys.modules.pop("sitecustomize")
try:
    if sys.version_info >= (3, 7):  # noqa: UP036
        __import__("wheelguard_watcher").start(here)
finally:
    # The program must find its path and its modules as they would be without wheelguard.
    sys.path[:] = [entry for entry in sys.path if entry != here]
    for name in WATCHER_MODULES:
        sys.modules.pop(name, None)

# If the user has no such file, site takes the ImportError as it always does.
__import__("sitecustomize")
