"""``python -m wheelguard``."""

from wheelguard.cli import program

if __name__ == "__main__":
    program()
