"""Two libraries have the same name, and a file gets the library that it was not built for.

This package has what all systems share. The rule of each system says which names its loader
compares, judges whether the loaded library fits, and adds its own undo and fixes.
"""
