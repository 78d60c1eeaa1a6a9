"""Reports with every part that the HTML page has."""

import dataclasses

from wheelguard import model

#: Markup, script, a template, a request, a terminal escape, a lone surrogate, and a long word.
HOSTILE = (
    "\"'></title></pre></svg></script><script>window.hacked=1</script>"
    "<img src=hacked.png onerror=window.hacked=1>{{7*7}}&amp;\x00\x1b[31m\udc80\u202e\xe9"
    + "W"
    * 150
)
CODE = "# isort: off\nif 1 < 2 & 3:\n    import new  # \xe9\n# isort: on"
#: The fields whose values come from wheelguard, and never from a wheel.
_FIXED_WORDS = {
    "audience",
    "capabilities",
    "evidence",
    "kind",
    "linkage",
    "outcome",
    "rule",
    "severity",
    "status",
    "verdict",
}


def conflict(packages=2):
    """`new` is split with the zlib of `old`. Any further packages have harmless copies."""
    names = ["old", "new", *(f"package-{number}" for number in range(packages - 2))]
    dists = tuple(
        model.Distribution(
            name,
            "1.0",
            wheel=f"{name}-1.0-py3-none-any.whl",
            libraries=(
                model.Library(
                    "zlib", f"1.2.{number}", "static", exported=True, file=f"{name}/core.so"
                ),
                model.Library(
                    f"lib{number // 2}", None, "vendored", exported=False, file=f"{name}.libs/x.so"
                ),
            ),
            capabilities={"png": "present" if name == "new" else "absent"},
            capability_evidence={"png": "from its symbols"},
            needs=("libc.so.6",),
        )
        for number, name in enumerate(names)
    )
    location = model.Location("main.py", 3)
    error = model.Finding(
        id="0123456789abcdef",
        rule="split-library",
        severity="error",
        evidence="proven",
        message="new cannot decode PNG after old\nIts zlib is split.",
        distributions=("old", "new"),
        library="zlib",
        symbols=("inflate", "_ZN3kit4sizeEv"),
        copies=(
            model.Copy("old", "zlib", "1.2.0", "old/core.so", ("inflate", "_ZN3kit4sizeEv")),
            model.Copy("new", "zlib", "1.2.1", "new/core.so", ("inflateReset2",)),
        ),
        location=location,
        orders=(("old", "new"),),
        fixes=(
            model.Fix("reorder", "user", "import new first", CODE, "verified"),
            model.Fix("preload", "user", "preload it", "export LD_PRELOAD=libz.so.1", "failed"),
            model.Fix("rebuild", "publisher", "hide zlib", distribution="old"),
        ),
        origins=(model.Origin("old", (model.Import("old", location),), ("app",)),),
        reproduction="import old\nimport new\n",
    )
    quiet = dataclasses.replace(error, fixes=(), origins=(), reproduction="")
    note = dataclasses.replace(quiet, severity="note", library="bzip2", message="A trifle\nWhy.")
    accepted = dataclasses.replace(quiet, message="An old matter", accepted="We never decode.")
    passed = tuple(model.ProbeResult(f"{name}.read:png", "ok") for name in names)
    failed = model.ProbeResult("new.read:png", "error", "bad parameters to zlib")
    process = model.Process(41, None, ("python", "main.py"), signal="SIGSEGV", library="core.so")
    return model.Report(
        "conflicts",
        model.Host("/env/bin/python", "3.11.7", "glibc 2.36", "x86_64", {"LD_PRELOAD": "libx.so"}),
        dists,
        findings=(error, note, accepted),
        runs=(
            model.Run(("old",), "crash", "import new", "killed", "", "in main.py", (), process),
            *(model.Run((name,), "ok", probes=(passed[at],)) for at, name in enumerate(names)),
            model.Run(("old", "new"), "error", failed.name, failed.detail, "said", "", (failed,)),
            model.Run(tuple(reversed(names)), "ok", probes=passed),
        ),
        skipped=(model.Skipped("torn.so", "it is cut short"),),
        coverage="Both orders ran.",
        notes=("Nothing was traced.",),
        experiments=(
            model.ExperimentRun("Undoing it", ("old", "new"), "error", "import new", "no"),
        ),
        changes=(model.Change("new", "library", "zlib", "1.2.0", "1.2.1"),),
        inputs=("requirements.txt",),
    )


def hostile(value):
    """A report with HOSTILE after every text that is not one of a few fixed words."""
    if dataclasses.is_dataclass(value):
        names = {field.name for field in dataclasses.fields(value)} - _FIXED_WORDS
        return dataclasses.replace(value, **{name: hostile(getattr(value, name)) for name in names})
    if isinstance(value, tuple):
        return tuple(map(hostile, value))
    if isinstance(value, dict):
        return {key: hostile(item) for key, item in value.items()} | {HOSTILE: HOSTILE}
    if isinstance(value, str) and value:
        return value + HOSTILE
    return value
