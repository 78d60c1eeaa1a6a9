"""Follow an import on paper, with a system's real answers, to see whether the import raises.

Nothing of a package is executed. Its syntax trees are walked with plain values such as strings and
lists, and everything else is unknown. Where an unknown value decides a branch, the run guesses, and
remembers the guess, so that another run can take the other branch.
"""
