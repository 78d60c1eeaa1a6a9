"""The steps of ``scan``."""
