"""The model of the loader against the real one, on generated sets of libraries."""

import os
import random

import pytest

from tests.support.lab import Package, site_packages
from tests.support.sampling import sampled
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import Open
from wheelguard.loader.hosts import model_of

QUICK, SEEDS = 6, int(os.environ.get("MODEL_SEEDS", "40"))
NAMES = [f"s{number}" for number in range(8)]
KINDS = {
    "plain": "",
    "weak": ".weak NAME\\n",
    "protected": ".protected NAME\\n",
    "hidden": ".hidden NAME\\n",
    "unique": ".type NAME, %gnu_unique_object\\n",
}


def source_of(defined, used=NAMES):
    """``defined`` has the directives for each name. References to other names are weak."""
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
    """Some of the names, defined in any way and perhaps versioned, with any search path."""
    kinds = [*KINDS.values(), "", KINDS["unique"], KINDS["unique"] + KINDS["protected"]]
    defined = {symbol: dice.choice(kinds) for symbol in dice.sample(NAMES, dice.randrange(1, 6))}
    source = source_of(defined, dice.sample(NAMES, 5))
    folders = dice.sample(["$ORIGIN/../p", "${ORIGIN}/../q", "$ORIGIN/../r", "$ORIGIN/none"], 2)
    folders.insert(dice.randrange(3), "$ORIGIN")
    flags = [f"-Wl,-rpath,{':'.join(folders)}"] * (dice.random() < 0.8)
    flags += [f"-Wl,--{dice.choice(['enable', 'disable'])}-new-dtags"]
    flags += ["-Wl,-Bsymbolic"] * (dice.random() < 0.25)
    if dice.random() < 0.4:
        chosen = dice.choice(["*", *defined])
        script = dice.choice([f"V_0 {{ {chosen}; }}; V_1 {{}};", f"V_0 {{}}; V_1 {{ {chosen}; }};"])
        flags.append(f"-Wl,--version-script={lab.file('versions', script)}")
        # A definition that is kept for old users, and is not the default.
        old = dice.choice([symbol for symbol in NAMES if symbol not in defined])
        source += f'int kept = 1; __asm__(".symver kept, {old}@V_{dice.randrange(2)}");'
    return lab.compile(name, source, *needs, *flags)


def compare(lab, files, calls, links=()):
    """Make the calls in the model and in a process, and return the record that both give."""
    script = f"""
        import ctypes, os
        for file, is_global, is_deep in {calls!r}:
            try:
                mode = is_global * os.RTLD_GLOBAL | is_deep * os.RTLD_DEEPBIND
                ctypes.CDLL(os.path.join(__path__[0], file), mode)
            except OSError:  # a version that the reused file lacks
                break
            print("opened")
    """
    members = {"pkg/__init__.py": script, **{f"pkg/{name}": file for name, file in files.items()}}
    environment = lab.environment(Package("pkg", members))
    for link, *names in links:
        link(*(site_packages(environment) / "pkg" / name for name in names))
    interpreter = find_interpreter(str(environment))
    site = installed(interpreter)
    model = model_of(interpreter, Catalog(site))
    executor = OrderExecutor(Environment(interpreter, site), model.search, lab.folder)
    [execution] = executor.run(Job(("pkg",)), traced=True)
    root = site.path(site.distributions["pkg"], "pkg")
    done = [Open(f"{root}/{file}", *flags) for file, *flags in calls]
    del done[execution.output.count("opened") :]
    predicted = model.predict(done)

    def facts(record):
        roots = {call.file for call in done}
        loaded = [path for path, each in record.objects.items() if each.root in roots]
        bound = {
            (user.removeprefix(root), provider.removeprefix(root), symbol)
            for user in loaded
            for provider, symbols in record.bound.get(user, {}).items()
            for symbol in symbols.intersection(NAMES)
        }
        return loaded, [load.paths for load in record.global_loads], bound

    for ours, real in zip(facts(predicted), facts(execution.bindings), strict=True):
        assert ours == real
    assert facts(predicted)[2]
    return predicted


@pytest.mark.parametrize(
    "seed",
    [
        *range(QUICK),
        *sampled([pytest.param(n, marks=pytest.mark.slow) for n in range(QUICK, SEEDS)], 3),
    ],
)
def test_the_model_agrees_with_the_loader(lab, seed):
    dice, files, calls = random.Random(seed), {}, []
    for folder in ("p", "q", "r"):
        # Sonames repeat between the folders. A stand-in to link with closes a cycle.
        names, built = [f"lib{dice.choice('xy')}{number}.so" for number in range(3)], []
        top = f"top{folder}.so"
        later = [lab.compile(dice.choice([names[-1], top]), "")] if dice.random() < 0.4 else []
        for name in names:
            needs = dice.sample(built, dice.randrange(len(built) + 1)) if built else later
            built.append(random_library(lab, dice, name, needs))
            files[f"{folder}/{name}"] = built[-1]
        needs = [*dice.sample(built, dice.randrange(1, 4)), "-Wl,-rpath,$ORIGIN"]
        files[f"{folder}/{top}"] = random_library(lab, dice, top, needs)
        calls.append((f"{folder}/{top}", dice.random() < 0.4, dice.random() < 0.25))
    calls += [(file, dice.random() < 0.7, False) for file in dice.sample(sorted(files), 3)]
    compare(lab, files, calls)


def test_a_need_with_origin_is_another_file_in_each_folder(lab):
    files = {}
    for folder in "pq":
        named = lab.compile("libx.so", source_of({"s0": ""}), "-Wl,-soname,$ORIGIN/libx.so")
        files[f"{folder}/libx.so"] = named
        files[f"{folder}/top.so"] = lab.compile("top.so", source_of({}), named)
    record = compare(lab, files, [("p/top.so", False, False), ("q/top.so", False, False)])

    assert sum(path.endswith("/libx.so") for path in record.objects) == 2


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_linked_file_is_loaded_once(lab, link):
    files = {"liba.so": lab.compile("liba.so", source_of({"s0": ""}))}
    calls = [("liba.so", False, False), ("libb.so", True, False)]
    record = compare(lab, files, calls, [(link, "liba.so", "libb.so")])

    assert sum("/pkg/" in path for path in record.objects) == 1


def test_global_loads_in_a_row_stay_apart(lab):
    files = {name: lab.compile(name, source_of({"s0": ""})) for name in ("liba.so", "libb.so")}
    files["top.so"] = lab.compile("top.so", "", files["libb.so"], "-Wl,-rpath,$ORIGIN")
    calls = [("top.so", False), ("liba.so", False), ("liba.so", True), ("libb.so", True)]

    assert len(compare(lab, files, [(*call, False) for call in calls]).global_loads) == 2
