"""Packages that do not fit the installed release or build of a dependency."""
