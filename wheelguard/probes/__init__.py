"""The built-in decode probes, one file for each package. ``docs/probes.md`` has the contract.

These files run in the interpreter under test (3.7 or later), where wheelguard is not installed.
"""
