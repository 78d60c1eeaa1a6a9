"""The exception that wheelguard raises when it cannot do what was asked."""


class WheelguardError(Exception):
    """Wrong usage or bad input. The message names the cause; the command line exits with 2."""
