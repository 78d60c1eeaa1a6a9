"""Give the libraries in a built wheel names that nothing else in a process has."""

#: The file in a repaired wheel's ``.dist-info`` that says what it was made from.
STAMP = "wheelguard-repair.json"
