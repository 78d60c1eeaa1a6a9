"""Work out who uses the files and the exported symbols of a distribution.

``needed_exports`` is the analysis. The version script and the repair plan both ask it.
"""
