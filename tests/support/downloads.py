"""Real wheels from the index, for the tests of the nox sessions."""

import subprocess
import sys


def download_wheel(requirement, platform, python, folder):
    """Return a requirement's wheel. It is downloaded unless the folder has it already."""
    if not any(folder.glob("*.whl")):
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder]
        machine = [f"--platform={platform}", f"--python-version={python}"]
        subprocess.run([*pip, "--only-binary=:all:", *machine, requirement], check=True)
    return next(folder.glob("*.whl"))
