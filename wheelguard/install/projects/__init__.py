"""A project's lock files and declared dependencies, and how they are installed."""
