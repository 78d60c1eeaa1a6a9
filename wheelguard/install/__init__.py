"""Projects, lock files and scratch environments. Only this package talks to uv."""
