"""The parts of ``fix``."""
