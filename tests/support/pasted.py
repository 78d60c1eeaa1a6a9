"""Paste the commands for Windows into a shell, and see what they do."""

import json

from wheelguard.actions.packages import KeepOnlyOne, PinWithinBound
from wheelguard.text import shells

#: Words that both shells of Windows take between double quotes, and words that need Python.
QUOTED = ["numpy<2", "a b", "a&b|c^d", "(a);b,c", "@a", "-a.b", "--extra=a.b", "1kb", "it's", "a#"]
ESCAPED = [
    "%PATH%",
    "$(echo a)",
    "`a",
    'a"&echo b',
    "a\nb",
    "",
    "a b\\",
    "\u201d;a",
    "!a!",
    "##[a]",
]
_SHOW = "import json, sys; open('words.json', 'w').write(json.dumps(sys.argv[1:]))"


def assert_words_stay_text(paste, folder):
    """``paste`` runs some lines in the folder."""
    (folder / "show.py").write_text(_SHOW)
    for words in (QUOTED, QUOTED + ESCAPED):
        paste([shells.command(["python", "show.py", *words], "windows")])
        assert json.loads((folder / "words.json").read_text()) == words


def assert_files_are_changed(paste, folder):
    for name in ("a[1] %OS% $b.pyd", "a1.pyd"):
        (folder / name).touch()
    lines = [
        *PinWithinBound("numpy>=1.22,!=1.25.0,<2").code_for("windows"),
        *KeepOnlyOne("lite", "full").code_for("windows"),
        shells.remove_file("./a[1] %OS% $b.pyd", "windows"),
    ]
    paste([line for line in lines if not line.startswith("pip ")])

    assert (folder / "constraints.txt").read_text() == "numpy>=1.22,!=1.25.0,<2\nfull<0\n"
    assert [path.name for path in folder.glob("*.pyd")] == ["a1.pyd"]
