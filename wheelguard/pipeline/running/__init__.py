"""The steps of ``run``."""
