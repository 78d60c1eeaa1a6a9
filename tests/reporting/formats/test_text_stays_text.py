"""Packages whose every name and message tries to be markup, a command or an escape."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import readers
from tests.support.lab import Package, module, needs_cxx, site_packages
from tests.support.specimens import unique_pair
from wheelguard.actions import snippets
from wheelguard.model import Fix
from wheelguard.reporting.formats import markup, terminal
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.text import escapes

PIECES = [
    "\n::error::EVIL",
    "\r::add-mask::EVIL",
    " ::warning::EVIL",
    "##[error]EVIL",
    "%0A::error::EVIL",
    "\x1b[2J\x1b]8;;EVIL\x07\x9b1m",
    "\u202eEVIL\u2066\u2028\x85",
    "\n# EVIL\n```\n~~~\n---\n",
    "<img src=EVIL onerror=x><!--",
    "[EVIL](x) ![EVIL](x) **EVIL** _EVIL_ ~~EVIL~~ `EVIL`` &lt; \\| | {0} $x$",
    " @EVIL #1 GH-1 :smile: www.EVIL.example ",
    "'; touch EVIL; '\"$(touch EVIL)`touch EVIL`\\",
    "\ntouch EVIL\n",
]
TEXT = "".join(PIECES)
#: File names hold 255 bytes.
NAMES = ["".join(PIECES[:7]), "".join(PIECES[7:])]
RAW = "\udcff\udc80"
OWN_MARKUP = re.compile(
    r"(heading|paragraph|bullet_list|list_item|strong|table|thead|tbody|tr|th|td)_(open|close)"
    r"|inline|text|code_inline|fence"
)


def assert_is_text(markdown):
    tokens = readers.tokens(markdown)
    assert all(OWN_MARKUP.fullmatch(token.type) for token in tokens)
    assert "<strong>EVIL" not in readers.MARKDOWN.render(markdown)
    assert not any(token.tag == "h1" for token in tokens)
    # GitHub makes links, mentions, emoji and formulas of these, anywhere but in code.
    prose = [token.content for token in tokens if token.type == "text"]
    assert not [text for text in prose if re.search(r"[@#$<`|]|:\w|www\.|GH-", text)]


def assert_stays_text(cli, report):
    """Returns the code of its fixes."""
    Path("saved.json").write_text(json.dumps(report))
    outputs = {
        name: cli("report", "saved.json", "--verbose", "--format", name).out
        for name in ("text", "json", "sarif", "github", "markdown", "cyclonedx")
    }
    for name, output in outputs.items():
        assert output.replace("\n", "").isprintable(), name
        assert "##[" not in output, name
        assert name == "github" or not readers.commands(output), name
        assert name == "cyclonedx" or "evil" in output.lower(), name

    annotations = readers.commands(outputs["github"])
    assert [annotation.properties["title"] for annotation in annotations] == [
        f"wheelguard {finding['rule']} ({finding['evidence']})" for finding in report["findings"]
    ]
    for annotation in annotations:
        assert annotation.message.replace("\n", "").isprintable()
        assert not readers.commands(annotation.message)
    assert_is_text(outputs["markdown"])
    for result in readers.sarif(outputs["sarif"])["results"]:
        message = result["message"]
        assert message["text"].replace("\n", "").isprintable()
        assert not re.search(r"[\[\]{}]", re.sub(r"\\.|\{\{|\}\}", "", message["text"]))
        assert_is_text(message["markdown"])
    bom, _ = readers.cyclonedx(outputs["cyclonedx"])
    assert json.dumps(bom, ensure_ascii=False).isprintable()
    fixes = [fix["text"] for finding in report["findings"] for fix in finding["fixes"]]
    assert all(text.replace("\n", "").isprintable() for text in fixes)
    return [line for text in fixes for line in text.split("\n")[1:]]


def words_of(line):
    """The arguments that a real shell makes of a line."""
    command = ["bash", "-c", f"printf '%s\\0' {line}"]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    assert not os.path.exists("EVIL")
    return os.fsdecode(output).split("\0")[:-1]


@pytest.mark.parametrize("name", NAMES, ids=["commands", "markup"])
def test_file_names_sonames_and_symbols(lab, scan, cli, name):
    def built(source, *flags):
        return lab.compile("lib.so", source, *flags)

    needed = built("int a;", "-Xlinker", f"-soname=libgone{name}{RAW}.so")
    symbol = f"png_{name}{RAW}"
    placeholder = "png_" + "x" * (len(os.fsencode(symbol)) - 4)
    source = f"int png_create_read_struct, png_create_write_struct, {placeholder};"
    leaky = built(source, needed, "-Wl,-z,execstack", "-Xlinker", f"-rpath=/a:$ORIGIN/{RAW}'\n")
    files = {
        f"-{name}/lib{name}.so": leaky.read_bytes().replace(
            placeholder.encode(), os.fsencode(symbol)
        ),
        f"mine/{name}/libz.so.1": lab.compile("libz.so.1", "int inflate, inflateEnd;"),
        "mine/__init__.py": "",
    }
    result = scan(Package("mine", files))
    rules = {finding["rule"] for finding in result["findings"]} - {"unlisted-license"}
    assert rules == {"missing-library", "leaked-symbols", "unmangled-soname", "unsafe-binary"}

    code = assert_stays_text(cli, result.report)
    file, vendored = f"./-{name}/lib{name}.so", f"mine/{name}/libz"
    assert sorted(words_of(line) for line in code if "EVIL" in line) == [
        ["mv", f"{vendored}.so.1", f"{vendored}-mine.so.1"],
        ["patchelf", "--clear-execstack", file],
        ["patchelf", "--set-rpath", f"$ORIGIN/{RAW}'\n", file],
        ["patchelf", "--set-soname", "libz-mine.so.1", f"{vendored}.so.1"],
    ]


@needs_cxx
def test_the_names_and_versions_of_distributions(lab, reported, cli):
    environment = lab.environment(*unique_pair(lab))
    folded = re.sub(r"[\r\n]", "\n ", TEXT)
    for number, info in enumerate(sorted(site_packages(environment).glob("*.dist-info"))):
        (info / "METADATA").write_text(f"Name: d{number}{folded}\nVersion: 1{folded}\n", "utf-8")
    result = reported("check", "--python", environment, "--no-diagnose")

    assert result.errors == ["unique-symbol"]
    assert all(dist["name"].isprintable() for dist in result["distributions"])
    code = assert_stays_text(cli, result.report)
    assert code
    assert not [line for line in code if "evil" in line.lower()]


def test_what_a_package_prints_and_raises(check, cli):
    source = (
        f"import os\nos.write(2, {os.fsencode(TEXT + RAW)!r})\nraise ValueError({TEXT + RAW!a})"
    )
    result = check(module("loud", source), options=["--no-diagnose"])

    assert result.errors == ["unexplained-failure"]
    assert_stays_text(cli, result.report)


def test_a_script_and_its_arguments(run, cli):
    name = f"{NAMES[0]}{RAW}.py"
    files = {name: f"raise ValueError({TEXT!a})"}
    result = run(f"import runpy; runpy.run_path({name!a})", files=files, arguments=[TEXT + RAW])

    assert result.errors == ["unexplained-failure"]
    assert_stays_text(cli, result.report)


def test_an_error_message(cli):
    result = cli("scan", f"{NAMES[0]}.whl")

    assert result.status == 2
    assert result.err.replace("\n", "").isprintable()
    assert not readers.commands(result.err)


def test_wrapping_puts_no_command_at_the_start_of_a_line():
    for padding in range(terminal.WIDTH - 12, terminal.WIDTH + 1):
        text = terminal.plain(f"{'x' * padding} ::error::EVIL {'x' * padding}::error::EVIL")
        assert not readers.commands(terminal.to_string(text))


def test_no_rule_can_turn_a_name_into_a_line_of_code():
    advice = Fix.of("rebuild", "link lib:\ntouch EVIL\n.so again", publisher="")
    hazard = Hazard(
        rule="split-library", risk=Risk.LOW, summary="a\nb", explanation="c\nd", distributions=()
    )

    assert advice.text == r"link lib:\ntouch EVIL\n.so again"
    assert (hazard.summary, hazard.explanation) == (r"a\nb", r"c\nd")


def test_a_prelude_imports_a_module_of_any_name():
    with pytest.raises(ModuleNotFoundError, match="EVIL"):
        exec(snippets.importing(["json", "os; EVIL = 1"]), {})


@pytest.mark.parametrize("word", [*PIECES, RAW, "", "é\t!1", "::a::"])
def test_a_shell_reads_a_word_back(word):
    quoted = escapes.shell_word(word)
    assert escapes.one_line(quoted) == quoted
    assert words_of(quoted) == [word]


@pytest.mark.parametrize(
    "text", [*PIECES, "1. a", "- a", "> a", "```", "a `", "(`)", "a\\", "[a]: b"]
)
def test_markdown_shows_the_text_that_it_was_given(text):
    def shown(markdown):
        assert_is_text(markdown)
        kinds = ("text", "code_inline")
        return "".join(token.content for token in readers.tokens(markdown) if token.type in kinds)

    expected = " ".join(escapes.one_line(text).split())
    assert shown(markup.text(text)) == shown(markup.bullets([text])) == expected
    assert shown(markup.table(["", ""], [[text, "end"]])) == f"{expected}end"
    assert readers.fenced(markup.code(text)) == [escapes.printable(text.strip("\n"))]
