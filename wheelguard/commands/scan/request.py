"""The options of ``scan``, and the wheels, names and interpreter that they stand for."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.commands.scan import root
from wheelguard.commands.selection import Selection
from wheelguard.environment.interpreter import Interpreter, find_interpreter, own_host
from wheelguard.environment.wheels import Wheel, is_path, wheels_at
from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.model import Host, Skipped
from wheelguard.system.linux_system import LinuxSystem
from wheelguard.system.trees import open_tree


@dataclass(frozen=True)
class ScanOptions(Selection):
    """The options of ``wheelguard scan``."""

    require: Sequence[str] = ()
    cache: bool = True
    #: Whether the inventory has the hashes of the files.
    hashes: bool = False
    #: The report will be shown as brief text, and compared with no baseline. So it needs neither
    #: the lists of exports nor the advice for a leaked library, which are slow to work out.
    is_brief: bool = False
    #: The root, once it has been read. An archive is read only once.
    opened_root: LinuxSystem | None = None
    #: The root's own Python, if the packages are those in the root.
    image_python: Interpreter | None = None

    def check_arguments(self) -> tuple[str, ...] | None:
        """Return the arguments with which ``check`` takes the same packages. None if it cannot."""
        if self.root is not None or self.destination or self.member:
            return None
        targets = [*self.targets, self.package_folder] if self.package_folder else self.targets
        words = [f"./{target}" if target.startswith("-") else target for target in targets]
        repeatable = {
            "--python": [self.python] if self.python else [],
            "--requirement": self.requirement_files,
            "--extra": self.extras,
            "--group": self.groups,
        }
        for name, values in repeatable.items():
            for value in values:
                words += [f"{name}={value}"] if value.startswith("-") else [name, value]
        if not self.dev:
            words.append("--no-dev")
        return tuple(words)


@dataclass(frozen=True)
class ScanRequest:
    """What a scan is asked to read."""

    options: ScanOptions
    wheels: list[Wheel]
    #: The files among the targets whose names are not those of wheels.
    misnamed: list[Skipped]
    #: The targets that are distributions or modules.
    names: list[str]
    #: None if only wheels are scanned.
    interpreter: Interpreter | None
    #: The root, or else this host.
    linux: LinuxSystem

    def host(self) -> Host:
        """Return the facts that the report states on where its result holds."""
        real_host = self.interpreter.host() if self.interpreter else own_host()
        host = self.options.destination.host(real_host)
        return root.host_in(self.linux, host) if self.linux.is_root else host

    @classmethod
    def of(cls, options: ScanOptions) -> ScanRequest:
        """Find the wheels among the targets, and the interpreter if one is needed."""
        paths = [target for target in options.targets if is_path(target)]
        names = [target for target in options.targets if target not in paths]
        misnamed: list[Skipped] = []
        # A wheel may be named twice: by itself, and by its folder.
        wheels_by_path: dict[str, Wheel] = {}
        for path in paths:
            for wheel in wheels_at(path, misnamed):
                wheels_by_path[os.path.abspath(wheel.path)] = wheel

        has_only_wheels = bool(paths) and not names
        interpreter = None
        if options.image_python:
            interpreter = options.image_python
        elif options.package_folder:
            interpreter = _interpreter_for_folder(options, options.package_folder)
        elif options.python or options.requirement_files or not has_only_wheels:
            interpreter = find_interpreter(options.python, inert=True)
        return cls(
            options=options,
            wheels=list(wheels_by_path.values()),
            misnamed=misnamed,
            names=names,
            interpreter=interpreter,
            linux=options.opened_root or system_of(options),
        )


def _interpreter_for_folder(options: ScanOptions, folder: str) -> Interpreter:
    """Return the Python that is to import from a folder of packages, be it here or not."""
    # Only such a folder needs these modules.
    from wheelguard.environment.package_folder import PackageFolder
    from wheelguard.install.folder_python import python_for_folder

    packages = PackageFolder.at(folder).meant_for(options.destination)
    usual = find_interpreter(options.python, inert=True)
    if options.platform:  # the system is not this host, so its release of glibc is not known
        imagined = packages.imagined_interpreter(usual)
        return dataclasses.replace(imagined, libc=imagined.libc.partition(" ")[0])
    if options.python and not options.python_version:
        return packages.seen_by(usual)
    found = python_for_folder(packages, usual)
    return packages.seen_by(found) if found else packages.imagined_interpreter(usual)


def system_of(options: ScanOptions) -> LinuxSystem:
    """Read the root that the options name. Without one, return this host."""
    if options.root is None:
        return LinuxSystem.of_host()
    if not options.root:  # as from a variable of the shell that is not set
        raise WheelguardError("--root needs the name of a folder or an archive")
    progress.show("Reading the root")
    linux = LinuxSystem.of_root(open_tree(options.root))
    root.refuse_other_platform(linux, options.destination)
    return linux
