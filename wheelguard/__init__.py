"""Find, explain and fix conflicts between the native libraries that wheels bundle."""

from typing import TYPE_CHECKING

from wheelguard.errors import WheelguardError

__version__ = "0.2.0"

__all__ = ["Report", "WheelguardError", "__version__", "assert_no_conflicts", "check", "scan"]

if TYPE_CHECKING:
    from wheelguard.api import assert_no_conflicts, check, scan
    from wheelguard.model import Report
else:
    # Every start of pytest imports this package for its plugin, so the API waits until it is used.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from wheelguard import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
