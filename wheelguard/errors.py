"""The one exception that means "the job could not be done"."""


class WheelguardError(Exception):
    """Wrong usage or bad input. The message names the cause; the command line exits with 2."""
