"""A package index on this machine, which records the wheels that are downloaded from it."""

import contextlib
import functools
import hashlib
import http.server
import shutil
import threading
import zipfile

from packaging.utils import parse_wheel_filename


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith(".whl"):
            self.server.downloads.append(self.path.rpartition("/")[2])
        super().do_GET()

    def log_message(self, *_):
        pass


class ServedIndex:
    def __init__(self, folder, server):
        self.folder = folder
        self.url = f"http://127.0.0.1:{server.server_port}"
        self._server = server

    def publish(self, wheel):
        """Add a wheel with its hash and its metadata, as PyPI has them."""
        name, *_ = parse_wheel_filename(wheel.name)
        project = self.folder / name
        project.mkdir(exist_ok=True)
        shutil.copy(wheel, project)
        with zipfile.ZipFile(wheel) as archive:
            [metadata] = [file for file in archive.namelist() if file.endswith("-info/METADATA")]
            (project / f"{wheel.name}.metadata").write_bytes(archive.read(metadata))
        links = [
            f'<a href="{file.name}#sha256={sha256(file)}" data-core-metadata="true">{file.name}</a>'
            for file in sorted(project.glob("*.whl"))
        ]
        (project / "index.html").write_text("\n".join(links))

    def wheel(self, name, version):
        [file] = (self.folder / name).glob(f"*-{version}-*.whl")
        return file

    def take_downloads(self):
        """Return the releases that were downloaded since the last call, as `NAME-VERSION`."""
        releases = {"-".join(file.split("-")[:2]) for file in self._server.downloads}
        self._server.downloads.clear()
        return releases


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


@contextlib.contextmanager
def served_index(folder):
    folder.mkdir()
    handler = functools.partial(_Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.downloads = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield ServedIndex(folder, server)
        finally:
            server.shutdown()
