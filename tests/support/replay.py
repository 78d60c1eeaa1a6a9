"""Apply a fix from its JSON record, as another program would."""

import os
import subprocess


def replay(python, apply):
    source = f"{apply['prelude']}\nimport {', '.join(apply['order'])}"
    env = {**os.environ, **apply["env"]}
    return subprocess.run([python, "-c", source], env=env, check=False).returncode
