"""The rules for glibc's loader."""
