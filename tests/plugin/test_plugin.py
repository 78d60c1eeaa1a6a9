"""The plugin's options, its planned tests and the import_order fixture."""

import os
from pathlib import Path

import pytest

from tests.support.lab import module
from tests.support.suites import FINDING, WARNING, collected, outcomes
from wheelguard.model import Host, Report
from wheelguard.plugin import client, worker
from wheelguard.plugin.jobs import PairsJob
from wheelguard.plugin.options import PluginOptions

pytest_plugins = ["pytester", "tests.support.suites"]


def test_only_the_order_at_fault_fails(suite):
    result = suite("--wheelguard=old,new", "-v")

    assert outcomes(result) == {
        "alone[old]": "PASSED",
        "alone[new]": "PASSED",
        "order[old-new]": "FAILED",
        "order[new-old]": "PASSED",
    }
    assert FINDING in result.outlines
    result.stdout.re_match_lines([" *verified +import new before old"])  # rich's padding varies


def test_a_target_that_loads_no_native_code_gets_a_warning(suite, lab):
    lazy = lab.native("lazy", "")
    lazy.files["lazy/__init__.py"] = ""
    python = lab.environment(lazy)
    result = suite("--wheelguard=lazy", f"--wheelguard-python={python}", "-Wdefault")

    result.assert_outcomes(passed=1, warnings=1)
    assert "NOT tested" in result.stdout.str()


def test_unasked_it_loads_next_to_nothing(pytester):
    pytester.makepyfile("""
        import sys

        def test_modules(request):
            assert request.config.pluginmanager.has_plugin("wheelguard")
            ours = sorted(name for name in sys.modules if name.startswith("wheelguard"))
            assert ours == ["wheelguard", "wheelguard.errors", "wheelguard.plugin"]
    """)

    pytester.runpytest_subprocess().assert_outcomes(passed=1)


def test_selection_beside_a_projects_own_tests(suite, pytester):
    pytester.makepyfile(test_own="def test_own(): pass")
    pytester.makeini("[pytest]\nwheelguard = a, b")

    def chosen(*arguments):
        return collected(suite("--collect-only", "-q", *arguments))

    without_orders = ["test_own", "alone[a]", "alone[b]"]
    everything = [*without_orders, "order[a-b]", "order[b-a]"]
    assert chosen() == everything
    assert chosen(".") == everything
    assert chosen("test_own.py", "--wheelguard=a,b") == everything
    assert chosen("test_own.py") == ["test_own"]
    assert chosen("-m", "not wheelguard") == ["test_own"]
    assert chosen("-k", "b-a") == ["order[b-a]"]
    assert chosen("wheelguard::order[b-a]") == ["order[b-a]"]
    assert chosen("--deselect", "wheelguard::order") == without_orders
    assert chosen("wheelguard::alone", "test_own.py") == without_orders


def test_a_target_that_fails_alone_fails_only_its_control_and_lf_repeats_it(suite, pytester):
    pytester.makepyfile(test_own="def test_own(): pass")
    options = ["--wheelguard=a,broken", "--wheelguard-orders=given"]
    result = suite(*options, "-v", "-rs")

    assert outcomes(result) == {
        "test_own": "PASSED",
        "alone[a]": "PASSED",
        "alone[broken]": "FAILED",
        "order[a-broken]": "SKIPPED",
    }
    assert "ValueError: no good" in result.stdout.str()
    assert "broken fails alone too" in result.stdout.str()
    assert collected(suite(*options, "--lf", "--collect-only", "-q")) == ["alone[broken]"]


def test_a_failure_that_does_not_come_back_still_fails(suite, pytester):
    marker = pytester.path / "tried"
    pytester.makepyfile(
        smoke=f"f = open('{marker}', 'a'); f.write('x'); f.flush(); assert f.tell() > 1"
    )
    pytester.makepyprojecttoml('[tool.wheelguard]\nprobes = ["smoke.py"]')
    result = suite("--wheelguard=a")

    result.assert_outcomes(failed=1)
    assert "It is flaky" in result.stdout.str()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--wheelguard=old,neww", "Did you mean 'new'?"),
        ("--wheelguard=old,a.nothing", "there is no module named 'a.nothing'"),
        ("--wheelguard=,", "--wheelguard needs targets"),
        ("--wheelguard=dist/a.whl", "install the wheel"),
        ("--wheelguard-python=/no/such", "there is no Python interpreter"),
        ("--wheelguard=a --wheelguard-orders=some", "must be auto, all or given"),
        ("--wheelguard=a --wheelguard-timeout=soon", "a positive number of seconds"),
        ("--wheelguard=a,b,c,old,new,os,re,io --wheelguard-orders=all", "at most 7 targets"),
        ("--wheelguard=a,b wheelguard::order[a-c]", "there is no test wheelguard::order[a-c]"),
        ("--wheelguard-scenarios=gone.toml", "cannot read"),
    ],
)
def test_bad_input_is_one_usage_error(suite, arguments, message):
    result = suite(*arguments.split())

    assert (result.ret, result.stdout.str()) == (pytest.ExitCode.USAGE_ERROR, "")
    assert message in result.stderr.str()


def test_bad_input_stops_xdist_before_it_starts_workers(pytester, python_option):
    result = pytester.runpytest_inprocess("--wheelguard=neww", python_option, "-n2")

    assert (result.ret, result.stdout.str()) == (pytest.ExitCode.USAGE_ERROR, "")
    assert result.stderr.str().startswith("ERROR: wheelguard: no distribution or module is named")


def test_paths_in_the_ini_file_are_relative_to_it(suite, pytester, plugin_packages, monkeypatch):
    environment, _ = plugin_packages
    os.symlink(environment, "é env")
    pytester.makeini("[pytest]\nwheelguard = new\nwheelguard_python = é env")
    monkeypatch.chdir(pytester.mkdir("below"))

    suite("--wheelguard-python=").assert_outcomes(passed=1)


def test_scenarios_that_fail_or_cannot_run(suite, pytester):
    clean = 'modules = ["zlib"]\n'
    pytester.makefile(
        ".toml",
        wrong=clean + 'expect = "split-library"',
        slow=clean + "slow = true",
        vax=clean + 'grid = { a = ["1", "2"] }\nhost.machines = ["vax"]',
        typo=clean + 'requirements = ["no-such-thing"]',
    )
    result = suite("--wheelguard-scenarios=.", "-v", "-rs")

    assert outcomes(result) == {
        "scenario[slow]": "SKIPPED",
        "scenario[typo]": "FAILED",
        "scenario[vax-a-1]": "SKIPPED",
        "scenario[vax-a-2]": "SKIPPED",
        "scenario[wrong]": "FAILED",
    }
    for text in ("marked slow", "could not install", "needs vax", "but expected split-library"):
        assert text in result.stdout.str()

    with_slow = suite("--wheelguard-scenarios=.", "--wheelguard-slow", "-k", "slow]")
    with_slow.assert_outcomes(passed=1, deselected=4)


def test_a_real_worker_runs_the_job_for_suspect_pairs(plugin_packages, tmp_path):
    # The suite fixture calls the worker's functions directly, so it sends no request.
    environment, _ = plugin_packages
    options = PluginOptions(str(environment), timeout=None, root=str(tmp_path))

    assert client.ask(PairsJob.kind, options, modules=["a", "b"]) == ["passed", "", []]


def test_the_fixture_runs_code_in_the_order_on_the_interpreter(suite, pytester, plugin_packages):
    environment, _ = plugin_packages
    pytester.makepyfile(
        script="import sys; assert __name__ == '__main__' and 'a' in sys.modules",
        test_own=f"""
        import sys
        from pathlib import Path

        def test_function(import_order, tmp_path):
            def note(file: Path, text):
                import sys
                assert text == '''two
                lines'''
                order = [name for name in sys.modules if name in ("a", "b")]
                file.write_text(" ".join([sys.prefix, *order]))

            import_order.run(note, tmp_path / "note", "two\\n        lines")
            expected = [{str(environment)!r}, *import_order.modules]
            assert (tmp_path / "note").read_text().split() == expected
            assert "a" not in sys.modules

        def test_script(import_order):
            import_order.run(Path("script.py"))
        """,
    )

    assert outcomes(suite("--wheelguard=a,b", "-v", "-k", "test_")) == {
        "test_function[a-b]": "PASSED",
        "test_function[b-a]": "PASSED",
        "test_script[a-b]": "PASSED",
        "test_script[b-a]": "PASSED",
    }


def test_the_fixture_names_what_went_wrong(suite, pytester):
    pytester.makepyfile("""
        import os, pytest
        one = pytest.mark.wheelguard("a")

        def outer(): os.getpid()
        def lazy(): yield
        def takes(value): pass

        @one
        @pytest.mark.parametrize("call", [
            [outer], [lazy], [lambda: 0], [takes], [takes, object()], ["gone.py"], ["pass", 1],
            ["print('said so'); 1 / 0"], ["def ("],
        ])
        def test_code(import_order, call): import_order.run(*call)

        @pytest.mark.wheelguard("neww", "old")
        def test_name(import_order): pass

        @pytest.mark.wheelguard("a", order="given")
        def test_keyword(import_order): pass

        def test_no_targets(import_order): pass
    """)
    result = suite("-rs", "--tb=short")

    result.assert_outcomes(failed=9, errors=2, skipped=1)
    for message in (
        "outer runs in another process, where it cannot see os",
        "lazy is async or a generator",
        "run takes source text, a path or a def",
        "cannot run takes: missing a required argument",
        "an argument must be a literal or a path",
        "the script gone.py is not a file",
        "only a function takes arguments",
        "ZeroDivisionError",
        "said so",
        "is not valid Python",
        "Did you mean 'new'?",
        "the marker takes orders and python, not order",
        "import_order needs targets",
    ):
        assert message in result.stdout.str()


def test_the_fixture_returns_all_that_the_code_printed(suite, pytester, lab):
    python = lab.environment(module("loud", "print('a banner')"))
    pytester.makepyfile("""
        def test_own(import_order):
            code = "import sys; print('x' * 50_000); print('é', file=sys.stderr)"
            assert import_order.run(code) == "x" * 50_000 + "\\né\\n"
    """)

    result = suite("--wheelguard=loud", f"--wheelguard-python={python}", "-k", "own")
    result.assert_outcomes(passed=1, deselected=1)


PLACES = '''\
import pytest
from helper import elsewhere, through

pytestmark = pytest.mark.wheelguard("a")

def test_function(import_order):
    def compare(number):
        assert abs(number) == 4  # function
    import_order.run(compare, -3)

def test_imported(import_order):
    import_order.run(elsewhere)

def test_text(import_order):
    code = """\\
        size = 3

        assert size == 5  # text
    """
    through(import_order, code)

def test_formatted(import_order):
    import_order.run(
        f"import os\\nsize = {2 + 1}\\n"
        "os.abort()  # formatted"
    )

def test_computed(import_order):
    import_order.run("1 / %d" % 0)  # computed

def test_script(import_order):
    import_order.run("script.py")

def test_syntax(import_order):
    import_order.run("""
        pass
        def (  # syntax
    """)

@pytest.mark.wheelguard("broken")
def test_import(import_order):
    import_order.run("pass")  # import
'''


def test_a_failure_shows_where_the_code_was_written(suite, pytester, monkeypatch):
    real_check = worker._check

    def check_only_bad_syntax(options, modules, probes, **keywords):
        # Only a whole check finds a syntax error. For the others, it would just take time.
        [script] = probes
        if "def (" in Path(script).read_text():
            return real_check(options, modules, probes, **keywords)
        return Report("clean", Host("", "", "", ""))

    monkeypatch.setattr(worker, "_check", check_only_bad_syntax)
    pytester.makepyfile(
        test_own=PLACES,
        script="size = 3\nassert size == 6",
        helper="def through(order, code): order.run(code)\ndef elsewhere(): assert [] == [7]",
    )
    result = suite()

    def line(mark):
        text_before, _, _ = PLACES.partition(f"# {mark}")
        return text_before.count("\n") + 1

    result.assert_outcomes(failed=8)
    for expected in (
        f"test_own.py:{line('function')}: AssertionError: assert 3 == 4 (import a)",
        f'  File "{pytester.path}/test_own.py", line {line("function")}, in compare',
        "  where 3 = abs(-3)",
        f"import_order.run was called at test_own.py:{line('function') + 1}.",
        "helper.py:2: AssertionError: assert [] == [7] (import a)",
        f"test_own.py:{line('text')}: AssertionError: assert 3 == 5 (import a)",
        f"import_order.run was called at test_own.py:{line('text') + 2}.",
        f"test_own.py:{line('formatted')}: killed by SIGABRT (import a)",
        f"test_own.py:{line('computed')}: ZeroDivisionError: division by zero (import a)",
        "script.py:2: AssertionError: assert 3 == 6 (import a)",
        f"SyntaxError: invalid syntax ({pytester.path}/test_own.py, line {line('syntax')})",
        f"test_own.py:{line('import')}: import broken: ValueError: no good (import broken)",
    ):
        assert expected in result.outlines
    assert "/wheelguard-" not in result.stdout.str()


def test_warnings_are_in_the_summary_once_and_fail_no_test(suite, pytester):
    pytester.makepyfile("def test_own(import_order): import_order.run('pass')")
    result = suite("--wheelguard=old", "-Werror")

    result.assert_outcomes(passed=2, warnings=2)
    result.stdout.fnmatch_lines(
        ["*warnings summary*", "*::test_own[[]old]", "wheelguard::alone[[]old]", f"*{WARNING}*"],
        consecutive=True,
    )

    filtered = suite("--wheelguard=old", "-Wignore:global-load", "-k", "alone")
    filtered.assert_outcomes(passed=1, warnings=0)

    pytester.makepyprojecttoml(
        '[tool.wheelguard]\nignore = [{ rule = "global-load", reason = "It is known." }]'
    )
    suite("--wheelguard=old", "-k", "own").assert_outcomes(passed=1, warnings=0)


def test_a_pytest_that_is_too_old_gets_one_line(suite, pytester, monkeypatch):
    pytester.makepyfile("def test_plain(): pass\ndef test_own(import_order): pass")
    monkeypatch.delattr(pytest, "StashKey")
    line = (
        f"wheelguard: the plugin needs pytest 7 or later, and this is pytest {pytest.__version__}"
    )

    asked = suite("--wheelguard=a")
    assert asked.ret == pytest.ExitCode.USAGE_ERROR
    assert asked.stderr.str().strip() == f"ERROR: {line}"

    unasked = suite("--wheelguard-python=")
    unasked.assert_outcomes(passed=1, errors=1)
    assert line in unasked.outlines
