"""The ``repair`` command."""
