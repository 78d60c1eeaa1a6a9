"""The model of the loader against the real one, on generated sets of libraries."""

import random

import pytest
from lab import Package

from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import model_of
from wheelguard.loader.record import Open
from wheelguard.runner.runner import Job, Runner
from wheelguard.sources.interpreter import find_interpreter
from wheelguard.sources.site import installed

NAMES = [f"s{number}" for number in range(8)]
KINDS = {
    "plain": "",
    "weak": ".weak NAME\\n",
    "protected": ".protected NAME\\n",
    "hidden": ".hidden NAME\\n",
    "unique": ".type NAME, %gnu_unique_object\\n",
}


def random_library(lab, dice, name, needs):
    """Some of the names, defined in any way and perhaps versioned; weak references to others."""
    source, defined = "", dice.sample(NAMES, dice.randrange(1, 6))
    for symbol in NAMES:
        if symbol in defined:
            kind = KINDS[dice.choice(["plain", "plain", *KINDS])].replace("NAME", symbol)
            source += f'extern int {symbol}; __asm__(".data\\n.globl {symbol}\\n{kind}'
            source += f'{symbol}: .long 1\\n.text");\n'
        else:
            source += f"extern int {symbol} __attribute__((weak));\n"
    used = ", ".join(f"&{symbol}" for symbol in dice.sample(NAMES, 5))
    source += f"__attribute__((used)) static int *used[] = {{{used}}};"
    flags = [f"-Wl,-rpath,$ORIGIN:$ORIGIN/{dice.choice('ab')}"] * (dice.random() < 0.8)
    flags += [f"-Wl,--{dice.choice(['enable', 'disable'])}-new-dtags"]
    flags += ["-Wl,-Bsymbolic"] * (dice.random() < 0.15)
    if dice.random() < 0.4:
        script = f"V_{dice.randrange(2)} {{ global: {dice.choice(['*', defined[0]])}; }};"
        flags.append(f"-Wl,--version-script={lab.file('versions', script)}")
    return lab.compile(name, source, *needs, *flags)


@pytest.mark.parametrize("seed", range(12))
def test_the_model_agrees_with_the_loader(lab, tmp_path, seed):
    dice, files, calls = random.Random(seed), {}, []
    for folder in ("p", "q", "r"):
        built = []
        for number in range(3):  # sonames repeat between the folders
            needs = dice.sample(built, dice.randrange(len(built) + 1))
            built.append(random_library(lab, dice, f"lib{dice.choice('xy')}{number}.so", needs))
            files[f"pkg/{folder}/{built[-1].name}"] = built[-1]
        top = lab.compile("top.so", "", *built[::-1], "-Wl,-rpath,$ORIGIN,--disable-new-dtags")
        files[f"pkg/{folder}/top.so"] = top
        calls.append((f"{folder}/top.so", dice.random() < 0.4, dice.random() < 0.25))
    files["pkg/__init__.py"] = f"""
        import ctypes, os
        for file, is_global, is_deep in {calls!r}:
            try:
                mode = is_global * os.RTLD_GLOBAL | is_deep * os.RTLD_DEEPBIND
                ctypes.CDLL(os.path.join(__path__[0], file), mode)
            except OSError:  # a version that the reused file lacks
                break
            print(file)
    """
    interpreter = find_interpreter(str(lab.environment(Package("pkg", files))))
    site = installed(interpreter)
    [execution] = Runner(interpreter, site, tmp_path, 60, {}, None).run(Job(("pkg",), ()))
    root = site.path(site.distributions["pkg"], "pkg")
    done = [Open(f"{root}/{file}", *flags) for file, *flags in calls if file in execution.output]
    predicted = model_of(interpreter, Catalog(site)).predict(done)

    def facts(record):
        roots = {call.file for call in done}
        loaded = [path for path, each in record.objects.items() if each.root in roots]
        return loaded, {
            (user, provider, symbol)
            for user in loaded
            for provider, symbols in record.bound.get(user, {}).items()
            for symbol in symbols.intersection(NAMES)
        }

    assert facts(predicted) == facts(execution.bindings)
    assert facts(predicted)[1]
