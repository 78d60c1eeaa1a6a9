"""The project's tasks: ``nox --list``."""

import os
from pathlib import Path

import nox

nox.options.sessions = ["lint", "typing", "tests"]
nox.options.reuse_existing_virtualenvs = True
#: The tests start hundreds of interpreters, which are much quicker with bytecode.
BYTECODE = {"PYTHONDONTWRITEBYTECODE": None}


@nox.session
def conflicts(session: nox.Session) -> None:
    """Run the scenarios in matrix/ on real wheels. Arguments go to `wheelguard matrix`."""
    session.install("-e", ".")
    session.run("wheelguard", "matrix", *session.posargs)


@nox.session
def differences(session: nox.Session) -> None:
    """Prove the real scenarios' causes with the rules switched off. Arguments go to pytest."""
    session.install("-e", ".[test]")
    session.run(
        "pytest", "-n0", "-s", "tests/sessions/real_differences.py", *session.posargs, env=BYTECODE
    )


@nox.session
def notebook(session: nox.Session) -> None:
    """Run real notebooks with Jupyter and papermill, on real wheels. Arguments go to pytest."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n0", "tests/sessions/real_notebook.py", *session.posargs, env=BYTECODE)


@nox.session
def fixes(session: nox.Session) -> None:
    """Install the wheels of `fix` for the real scenarios, and run them. Arguments go to pytest."""
    session.install("-e", ".[test]")
    session.run(
        "pytest", "-n0", "-v", "tests/sessions/real_fixes.py", *session.posargs, env=BYTECODE
    )


@nox.session
def update(session: nox.Session) -> None:
    """Run the recipe for a dependency update on real releases. Arguments go to pytest."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n0", "tests/sessions/real_update.py", *session.posargs, env=BYTECODE)


@nox.session
def advice(session: nox.Session) -> None:
    """Try the publishers' advice and --with-popular on real libraries. Arguments go to pytest."""
    session.install("-e", ".[test]")
    session.run(
        "pytest", "-n0", "-v", "tests/sessions/real_advice.py", *session.posargs, env=BYTECODE
    )


@nox.session
def wine(session: nox.Session) -> None:
    """Run wheelguard on a Windows Python under Wine. It needs wine, mingw-w64 and micromamba."""
    session.install("-e", ".[test]")
    env = {**BYTECODE, "WINE_FOLDER": str((session.cache_dir / "wine").absolute())}
    names = "wine_fixtures", "wine_shell", "real_wine"
    files = session.posargs or [f"tests/sessions/{name}.py" for name in names]
    session.run("pytest", "-n0", "-v", *files, env=env)


@nox.session
def arm(session: nox.Session) -> None:
    """Run conflicts on aarch64 under qemu. `-- -m slow` takes TensorFlow and xgboost instead."""
    session.install("-e", ".[test]")
    env = {**BYTECODE, "ARM_FOLDER": str((session.cache_dir / "arm").absolute())}
    session.run("pytest", "-n0", "-v", "tests/sessions/real_arm.py", *session.posargs, env=env)


@nox.session
def sboms(session: nox.Session) -> None:
    """Check `deny` and the SBOM on real wheels, with Syft and cve-bin-tool as readers."""
    session.install("-e", ".[test]")
    reader = Path(session.create_tmp(), "reader").absolute()
    session.run("uv", "venv", "--clear", reader)
    session.run("uv", "pip", "install", "--python", reader, "cve-bin-tool==3.4")
    env = {**BYTECODE, "CVE_BIN_TOOL_PYTHON": str(reader / "bin/python")}
    tools = reader.with_name("tools")
    packages = "--channel=conda-forge", "syft", "jq"
    session.run("micromamba", "create", "-qy", "-p", tools, *packages, external=True)
    env["PATH"] = os.pathsep.join([session.bin, str(tools / "bin"), os.environ["PATH"]])
    session.run("pytest", "-n0", "tests/sessions/real_sboms.py", *session.posargs, env=env)


@nox.session
def slim(session: nox.Session) -> None:
    """Compare `scan --root` with real imports in a minimal Debian. It needs root's rights."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n0", "tests/sessions/real_slim.py", *session.posargs, env=BYTECODE)


@nox.session
def systems(session: nox.Session) -> None:
    """Scan pairs of real wheels for Windows and macOS."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n0", "tests/sessions/real_systems.py", *session.posargs, env=BYTECODE)


@nox.session
def model(session: nox.Session) -> None:
    """Compare the model of the loader with the real one, on the scenarios' environments."""
    session.install("-e", ".")
    session.run("python", "tools/compare_model.py", *session.posargs)


@nox.session
def inventory(session: nox.Session) -> None:
    """Compare the inventory with the version functions of real packages."""
    session.install("-e", ".")
    session.run("python", "tools/check_inventory.py", *session.posargs)


@nox.session(reuse_venv=False)
def benchmark(session: nox.Session) -> None:
    """Measure speed and memory against other tools. It downloads about 1 GB."""
    session.install(".")
    session.run("python", "tools/benchmark.py", *session.posargs)


@nox.session
def fuzz(session: nox.Session) -> None:
    """Send 10,000 mutated libraries through the readers, and some through the whole scan."""
    session.install("-e", ".[test]")
    session.run("python", "tools/fuzz.py", *session.posargs)


@nox.session
def recipes(session: nox.Session) -> None:
    """Run the recipes in the docs, and actionlint if it is on the PATH."""
    session.install("cibuildwheel~=4.4", "nox", "pre-commit>=4", "pytest", "pyyaml", "uv")
    session.run("python", "tools/check_recipes.py")
    session.run("python", "tools/check_commit_recipes.py")


@nox.session
def builders(session: nox.Session) -> None:
    """Resolve the recipe's installation for each build image. `-- -m slow` runs on glibc 2.17."""
    session.install("-e", ".[test]")
    session.run("pytest", "-n0", "tests/sessions/real_builders.py", *session.posargs, env=BYTECODE)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests. They need a C compiler, and no network."""
    session.install("-e", ".[test]")
    session.run("pytest", *session.posargs, env=BYTECODE)


@nox.session
def coverage(session: nox.Session) -> None:
    """Run all tests that need no network, the slow ones too, and demand a coverage of 90%."""
    session.install("-e", ".[test]", "coverage>=7.10")
    session.install("opencv-python-headless", "av", "pygame", "pymupdf", "imagecodecs")
    notes = (session.cache_dir / "children.txt").absolute()
    notes.write_text("")
    env = {**BYTECODE, "CHILD_COVERAGE_FILE": str(notes)}
    everything = ["-m", "", "-o", "python_files=test_*.py slow_*.py"]
    session.run("coverage", "erase")
    session.run("coverage", "run", "-m", "pytest", *everything, *session.posargs, env=env)
    session.run("python", "tests/support/child_coverage.py", env=env)
    session.run("coverage", "combine", "--quiet")
    session.run("coverage", "report")


@nox.session(python="3.10", venv_backend="uv", reuse_venv=False)
def oldest(session: nox.Session) -> None:
    """Run the tests on the oldest Python, with the lowest declared version of each dependency."""
    # The older LIEF that is allowed for glibc 2.17 reads no files.
    session.install("--resolution=lowest-direct", "-e", ".[test]", "lief>=0.17.6")
    session.run("pytest", *session.posargs, env={"PYTHONDONTWRITEBYTECODE": None})


@nox.session(python="3.14", venv_backend="micromamba", venv_params=["--channel=conda-forge"])
def newest(session: nox.Session) -> None:
    """Run the tests on the newest Python, from conda-forge. It needs micromamba on the PATH."""
    session.install("-e", ".[test]")
    session.run("pytest", *session.posargs, env={"PYTHONDONTWRITEBYTECODE": None})
    session.run(
        "pytest", "-n0", "-m", "", "tests/commands/test_environments.py::test_a_conda_environment"
    )


@nox.session
def sarif(session: nox.Session) -> None:
    """Run the formats' tests with the SARIF schema, which Microsoft's SARIF SDK ships on npm."""
    folder, package = (session.cache_dir / "sarif").absolute(), "@microsoft/sarif-multitool-ts"
    options = ["--silent", "--ignore-scripts", f"--prefix={folder}"]
    session.run("npm", "install", *options, f"{package}@~5.7.0", external=True)
    session.install("-e", ".[test]")
    schema = folder / "node_modules" / package / "assets/sarif-2.1.0.schema.json"
    files = [
        "tests/reporting/formats/test_formats.py",
        "tests/reporting/formats/test_text_stays_text.py",
    ]
    session.run("pytest", "-n0", *files, env={"SARIF_SCHEMA": str(schema)})


@nox.session
def browser(session: nox.Session) -> None:
    """Test the HTML report in a headless browser. It needs chromium on the PATH."""
    session.install("-e", ".[test]", "playwright>=1.45")
    session.run("pytest", "-n0", "tests/sessions/browse_report.py", *session.posargs)


@nox.session
def plugin(session: nox.Session) -> None:
    """Run the pytest plugin with real xdist workers, and the examples of docs/test-suites.md."""
    session.install("-e", ".[test]")
    arguments = ["tests/sessions/slow_plugin.py", *session.posargs]
    session.run("pytest", *arguments, env=BYTECODE)


@nox.session
def lint(session: nox.Session) -> None:
    """Run ruff on all code, and keep the imports between the stages one-way."""
    session.install("ruff~=0.17.8", "import-linter~=2.18")
    session.run("lint-imports", "--no-cache", silent=True)
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def typing(session: nox.Session) -> None:
    """Run strict mypy on the source."""
    session.install("-e", ".[repair]", "mypy~=2.5.0", "types-jsonschema")
    session.install("pytest>=8")
    session.run("mypy")


@nox.session(reuse_venv=False)
def package(session: nox.Session) -> None:
    """Build the wheel, install it, and run the portable scenario from outside the checkout."""
    scenario = Path("matrix/tally.toml").absolute()
    session.install(".")
    session.chdir(session.create_tmp())
    session.run("wheelguard", "explain", "split-library", silent=True)
    session.run("wheelguard", "matrix", scenario, silent=True)
