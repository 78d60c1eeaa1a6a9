"""The built-in probes, one file for each package. ``docs/dev/extending.md`` has the contract.

These files run in the interpreter under test (3.7 or later), where wheelguard is not installed.
"""
