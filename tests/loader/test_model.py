"""The model of the loader against the real one, on generated sets of libraries."""

import os
import random
from typing import NamedTuple

import pytest

from tests.support.lab import Package, site_packages
from tests.support.sampling import sampled
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import OpenCall
from wheelguard.loader.hosts import model_of

QUICK_SEEDS = 6
ALL_SEEDS = int(os.environ.get("MODEL_SEEDS", "40"))
NAMES = [f"s{number}" for number in range(8)]
KINDS = {
    "plain": "",
    "weak": ".weak NAME\\n",
    "protected": ".protected NAME\\n",
    "hidden": ".hidden NAME\\n",
    "unique": ".type NAME, %gnu_unique_object\\n",
}


class Call(NamedTuple):
    """A call of dlopen for a file of the package."""

    file: str
    is_global: bool = False
    is_deep: bool = False


def source_of(defined, used=NAMES):
    """Return C source. ``defined`` has each name's directives; other references are weak."""
    source = ""
    for symbol in NAMES:
        if symbol in defined:
            kind = defined[symbol].replace("NAME", symbol)
            source += f'extern int {symbol}; __asm__(".data\\n.globl {symbol}\\n{kind}'
            source += f'{symbol}: .long 1\\n.size {symbol}, 4\\n.text");\n'
        else:
            source += f"extern int {symbol} __attribute__((weak));\n"
    addresses = ", ".join(f"&{symbol}" for symbol in used)
    return source + f"__attribute__((used)) static int *used[] = {{{addresses}}};"


def random_library(lab, dice, name, needs):
    """Build a library that defines some of the names in any way, with any search path."""
    kinds = [*KINDS.values(), "", KINDS["unique"], KINDS["unique"] + KINDS["protected"]]
    defined = {symbol: dice.choice(kinds) for symbol in dice.sample(NAMES, dice.randrange(1, 6))}
    source = source_of(defined, dice.sample(NAMES, 5))
    folders = dice.sample(["$ORIGIN/../p", "${ORIGIN}/../q", "$ORIGIN/../r", "$ORIGIN/none"], 2)
    folders.insert(dice.randrange(3), "$ORIGIN")
    flags = []
    if dice.random() < 0.8:
        flags.append(f"-Wl,-rpath,{':'.join(folders)}")
    flags.append(f"-Wl,--{dice.choice(['enable', 'disable'])}-new-dtags")
    if dice.random() < 0.25:
        flags.append("-Wl,-Bsymbolic")
    if dice.random() < 0.4:
        chosen = dice.choice(["*", *defined])
        script = dice.choice([f"V_0 {{ {chosen}; }}; V_1 {{}};", f"V_0 {{}}; V_1 {{ {chosen}; }};"])
        flags.append(f"-Wl,--version-script={lab.file('versions', script)}")
        # A definition that is kept for old users, and is not the default.
        old = dice.choice([symbol for symbol in NAMES if symbol not in defined])
        source += f'int kept = 1; __asm__(".symver kept, {old}@V_{dice.randrange(2)}");'
    return lab.compile(name, source, *needs, *flags)


def random_folder(lab, dice, folder):
    """Build three libraries and one that links them, and return them by their paths."""
    # Sonames repeat between the folders.
    names = [f"lib{dice.choice('xy')}{number}.so" for number in range(3)]
    top = f"top{folder}.so"
    # The first library closes a cycle if it links a stand-in for a later library.
    stand_ins = []
    if dice.random() < 0.4:
        stand_ins.append(lab.compile(dice.choice([names[-1], top]), ""))

    files = {}
    built = []
    for name in names:
        needs = dice.sample(built, dice.randrange(len(built) + 1)) if built else stand_ins
        library = random_library(lab, dice, name, needs)
        built.append(library)
        files[f"{folder}/{name}"] = library
    needs = [*dice.sample(built, dice.randrange(1, 4)), "-Wl,-rpath,$ORIGIN"]
    files[f"{folder}/{top}"] = random_library(lab, dice, top, needs)
    return files


def package_that_opens(files, calls):
    """Return a package whose import makes the calls, and prints a line after each success."""
    script = f"""
        import ctypes, os
        for file, is_global, is_deep in {[tuple(call) for call in calls]!r}:
            mode = os.RTLD_GLOBAL if is_global else os.RTLD_LOCAL
            if is_deep:
                mode |= os.RTLD_DEEPBIND
            try:
                ctypes.CDLL(os.path.join(__path__[0], file), mode)
            except OSError:  # a version that the reused file lacks
                break
            print("opened")
    """
    members = {f"pkg/{name}": file for name, file in files.items()}
    return Package("pkg", {"pkg/__init__.py": script, **members})


def loaded_by(record, opens):
    """Return the paths of the objects that some calls have loaded, in order."""
    roots = {call.file for call in opens}
    return [path for path, loaded in record.objects.items() if loaded.root in roots]


def bindings_of(record, users, folder):
    """Return a user, a provider and a symbol for each binding of the generated names."""
    bindings = set()
    for user in users:
        for provider, symbols in record.bound.get(user, {}).items():
            for symbol in symbols.intersection(NAMES):
                bindings.add((user.removeprefix(folder), provider.removeprefix(folder), symbol))
    return bindings


def global_paths(record):
    return [load.paths for load in record.global_loads]


def compare(lab, files, calls, links=()):
    """Make the calls in the model and in a process, and return the record that both give."""
    environment = lab.environment(package_that_opens(files, calls))
    installed_package = site_packages(environment) / "pkg"
    for link, source, new in links:
        link(installed_package / source, installed_package / new)
    interpreter = find_interpreter(str(environment))
    site = installed(interpreter)
    model = model_of(interpreter, Catalog(site))
    executor = OrderExecutor(Environment(interpreter, site), model.search, lab.folder)
    [execution] = executor.run(Job(("pkg",)), traced=True)
    real = execution.bindings

    folder = site.path(site.distributions["pkg"], "pkg")
    succeeded = calls[: execution.output.count("opened")]
    opens = [
        OpenCall(f"{folder}/{call.file}", is_global=call.is_global, is_deep=call.is_deep)
        for call in succeeded
    ]
    predicted = model.predict(opens)

    loaded = loaded_by(predicted, opens)
    assert loaded == loaded_by(real, opens)
    assert global_paths(predicted) == global_paths(real)
    bindings = bindings_of(predicted, loaded, folder)
    assert bindings == bindings_of(real, loaded, folder)
    assert bindings
    return predicted


SLOW_SEEDS = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(QUICK_SEEDS, ALL_SEEDS)]


@pytest.mark.parametrize("seed", [*range(QUICK_SEEDS), *sampled(SLOW_SEEDS, 3)])
def test_the_model_agrees_with_the_loader(lab, seed):
    dice = random.Random(seed)
    files = {}
    calls = []
    for folder in ("p", "q", "r"):
        files.update(random_folder(lab, dice, folder))
        top = f"{folder}/top{folder}.so"
        calls.append(Call(top, is_global=dice.random() < 0.4, is_deep=dice.random() < 0.25))
    for file in dice.sample(sorted(files), 3):
        calls.append(Call(file, is_global=dice.random() < 0.7))
    compare(lab, files, calls)


def test_a_need_with_origin_is_another_file_in_each_folder(lab):
    files = {}
    for folder in ("p", "q"):
        named = lab.compile("libx.so", source_of({"s0": ""}), "-Wl,-soname,$ORIGIN/libx.so")
        files[f"{folder}/libx.so"] = named
        files[f"{folder}/top.so"] = lab.compile("top.so", source_of({}), named)
    record = compare(lab, files, [Call("p/top.so"), Call("q/top.so")])

    assert sum(path.endswith("/libx.so") for path in record.objects) == 2


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_linked_file_is_loaded_once(lab, link):
    files = {"liba.so": lab.compile("liba.so", source_of({"s0": ""}))}
    calls = [Call("liba.so"), Call("libb.so", is_global=True)]
    record = compare(lab, files, calls, links=[(link, "liba.so", "libb.so")])

    assert sum("/pkg/" in path for path in record.objects) == 1


def test_global_loads_in_a_row_stay_apart(lab):
    files = {name: lab.compile(name, source_of({"s0": ""})) for name in ("liba.so", "libb.so")}
    files["top.so"] = lab.compile("top.so", "", files["libb.so"], "-Wl,-rpath,$ORIGIN")
    calls = [
        Call("top.so"),
        Call("liba.so"),
        Call("liba.so", is_global=True),
        Call("libb.so", is_global=True),
    ]

    assert len(compare(lab, files, calls).global_loads) == 2
