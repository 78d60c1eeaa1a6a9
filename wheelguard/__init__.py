"""Find, explain and fix conflicts between the native libraries that wheels bundle."""

from wheelguard.api import assert_no_conflicts, check, scan
from wheelguard.errors import WheelguardError
from wheelguard.model import Report

__version__ = "0.1.0"

__all__ = ["Report", "WheelguardError", "__version__", "assert_no_conflicts", "check", "scan"]
