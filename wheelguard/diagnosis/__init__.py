"""Experiments on a failing order: undo its hazards to prove a cause, and run each fix.

Nothing here asks which rule it serves, and nothing here writes into the environment.
"""
