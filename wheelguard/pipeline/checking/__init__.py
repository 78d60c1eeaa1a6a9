"""The steps of ``check``."""
