"""The kinds of fix, as typed values."""
