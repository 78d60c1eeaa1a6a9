"""Apply the rules to each process of a command that has ended."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard import model
from wheelguard.errors import WheelguardError
from wheelguard.imports.uses import packages_behind
from wheelguard.pipeline.run_settings import Setting, Settings
from wheelguard.rules import find_hazards
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.publisher import audit
from wheelguard.rules.publisher.subject import Subject
from wheelguard.rules.scene import Scene
from wheelguard.runner.events import signal_name
from wheelguard.runner.steps import Result, Step
from wheelguard.verdict.blame import Observation
from wheelguard.verdict.incidents import Incident
from wheelguard.watch import endings
from wheelguard.watch.endings import Trouble
from wheelguard.watch.process import Process
from wheelguard.watch.session import Session

_OUTPUT = 16_000


@dataclass(eq=False)
class Study:
    """One process, with what failed in it and the hazards that were there."""

    process: Process
    setting: Setting
    incidents: list[Incident]
    run: model.Run
    observation: Observation = field(init=False)

    def __post_init__(self) -> None:
        self.observation = self.observe(tuple(self.process.targets))

    @property
    def owners(self) -> dict[str, str]:
        """The distribution of each target that has one."""
        return {name: dist.name for name, dist in self.process.targets.items() if dist}

    def observe(self, order: Sequence[str]) -> Observation:
        """The hazards, with fixes that speak of these targets only."""
        failures = [incident.result for incident in self.incidents]
        execution, search = self.process.execution(order, failures), self.setting.search
        if execution.bindings is None or not order:
            return Observation(execution, ())
        targets = {name: self.process.targets[name] for name in order}
        with self.setting.entered():
            hazards = find_hazards(Scene(targets, execution.bindings, search, execution))
        # A publisher's rule matters here only for an import that failed.
        for dist in {targets.get(each.step.target or "") for each in failures}:
            if dist:
                hazards += audit(Subject(dist, search, execution.bindings.objects))
        return Observation(execution, hazards)

    def modules_of(self, hazards: Sequence[Hazard]) -> tuple[str, ...]:
        """The targets that bring the hazards about."""
        process, chosen = self.process, set[str | None]()
        objects = process.bindings.objects.values() if process.bindings else ()
        for hazard in hazards:
            chosen.update(hazard.reorder or ())
            files = {copy.file for copy in hazard.copies if copy.distribution}
            chosen.update(o.cause.target for o in objects if process.site.label(o.path) in files)
            for name in hazard.distributions:
                chosen.add(next((m for m, owner in self.owners.items() if owner == name), None))
        chosen.update(incident.result.step.target for incident in self.incidents)
        return tuple(name for name in process.targets if name in chosen)


@dataclass
class Studies:
    """Reads the sessions of one command."""

    settings: Settings
    skipped: list[model.Skipped] = field(default_factory=list)

    def of(self, session: Session) -> list[Study]:
        """The trace of a worker that loaded nothing new, and ended well, is not read."""
        studies: list[Study] = []
        for journal in session.journals:
            troubles = endings.troubles(journal, session)
            try:
                setting = self.settings.of(journal)
            except WheelguardError as error:
                self.skipped.append(model.Skipped(f"process {journal.pid}", str(error)))
                continue
            process = Process(journal, setting.interpreter, setting.search.catalog.site)
            process.is_repeat = not troubles and any(process.repeats(s.process) for s in studies)
            loaded = process.site.behind(each["file"] for each in journal.all("open"))
            with setting.search.catalog.reading_ahead(loaded):
                incidents = [_incident(process, trouble, session) for trouble in troubles]
                studies.append(Study(process, setting, incidents, _run(process, troubles, session)))
        return studies


def name_of(command: Sequence[str]) -> str:
    """``train.py`` for ``python -u train.py --fast``, and ``pytest`` for ``python -m pytest``."""
    program = os.path.basename(command[0])
    if not re.match(r"python|(ba|da|z)?sh$", program):
        return program
    if "-c" in command[1:3]:
        return f"{program} -c"
    words = (word for word in command[1:] if word.endswith((".py", ".sh")) or os.path.isfile(word))
    module = command[command.index("-m") + 1 :][:1] if "-m" in command[1:3] else []
    return os.path.basename(next(iter([*module, *words]), program))


def bare_incident(session: Session) -> Incident:
    """For a command that failed, though none of its Python processes is known to have."""
    trouble, name = endings.ending(session), name_of(session.command)
    return Incident(name, (), _result(trouble, Step("script", name), session), trouble.signal)


def _result(trouble: Trouble, step: Step, session: Session) -> Result:
    said = trouble.detail, session.output[-_OUTPUT:], trouble.stack
    return Result(step, trouble.outcome, *said, trouble.error, trouble.causes, trouble.missing)


def _incident(process: Process, trouble: Trouble, session: Session) -> Incident:
    name, target = name_of(session.command), process.importing(trouble)
    step = Step("import", f"import {target}", target) if target else Step("script", name)
    frame = process.users_frame(trouble)
    inner = trouble.frames[trouble.frames.index(frame) :] if frame else trouble.frames
    involved = {process.owner(each.file) for each in inner if not process.is_users(each.file)}
    packages = _packages_behind(process, frame) if frame and not target else set()
    site = process.site
    for dist in site.distributions.values() if packages else ():
        if any(module.partition(".")[0] in packages for module in dist.modules):
            involved.add(dist)
    involved.add(process.targets.get(target or ""))
    files = [_as_loaded(process, file) for file in trouble.files]
    return Incident(
        who=f"a worker of {name}" if process.is_worker else name,
        order=tuple(process.targets),
        result=_result(trouble, step, session),
        signal=trouble.signal,
        location=model.Location(process.label(frame.file), frame.line) if frame else None,
        library=", probably called from ".join(os.path.basename(file) for file in files),
        native=frozenset(each.name for each in map(process.owner, files) if each),
        involved=frozenset(dist.name for dist in involved if dist),
    )


def _as_loaded(process: Process, file: str) -> str:
    """The kernel names the end of a link, and a distribution may own only its start."""
    objects = process.bindings.objects if process.bindings else {}
    return next((path for path in objects if process.site.identity(path) == file), file)


def _packages_behind(process: Process, frame: endings.Frame) -> set[str]:
    paths = process.journal.all("path")
    folders = [os.path.dirname(frame.file), *(paths[-1]["entries"] if paths else ())]

    def own_source(module: str) -> bytes | None:
        stem = module.replace(".", "/")
        for file in (f"{each}/{stem}{end}" for each in folders for end in (".py", "/__init__.py")):
            if os.path.isfile(file):
                return Path(file).read_bytes() if process.is_users(file) else None
        return None

    try:
        if frame.file == "<string>":
            source = os.fsencode(process.command[process.command.index("-c") + 1])
        else:
            source = Path(process.cwd, frame.file).read_bytes()
        return packages_behind(source, frame.line, own_source)
    except (OSError, ValueError):  # it came from standard input, or is gone
        return set()


def _run(process: Process, troubles: Sequence[Trouble], session: Session) -> model.Run:
    journal = process.journal
    parent = journal.events[0]["parent"] if journal.events else None
    about = model.Process(
        journal.pid,
        parent,
        tuple(process.command),
        journal.is_fork,
        count=journal.twins + 1,
    )
    order = tuple(process.targets)
    if not troubles:
        return model.Run(order, "ok", detail=endings.quiet_end(journal, session), process=about)
    trouble = troubles[-1]
    about = dataclasses.replace(
        about,
        signal=signal_name(trouble.signal) if trouble.signal else None,
        library=process.label(trouble.files[-1]) if trouble.files else None,
    )
    target = process.importing(trouble)
    step = f"import {target}" if target else name_of(session.command)
    detail, output = trouble.detail.partition("\n")[0], session.output[-_OUTPUT:]
    return model.Run(order, trouble.outcome, step, detail, output, trouble.stack, process=about)
