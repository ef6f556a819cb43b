"""A private PostgreSQL cluster on loopback, from the installed programs. The trials use it too."""

import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path


def programs():
    """The folder that has initdb and pg_ctl, or None."""
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    if shutil.which("pg_config"):
        found = subprocess.run(["pg_config", "--bindir"], capture_output=True, text=True)
        folders.insert(0, Path(found.stdout.strip()))
    return next((folder for folder in folders if (folder / "initdb").exists()), None)


class Cluster:
    def __init__(self):
        self._programs = programs()
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
        self._names = (f"schema{number}" for number in itertools.count())
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="rxadk-postgres-"))
        try:
            if self._user:
                shutil.chown(self._folder, self._user)
            self._run(
                "initdb", "--username=rxadk", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"
            )
            with (self._folder / "data" / "postgresql.conf").open("a") as settings:
                settings.write(
                    f"listen_addresses='127.0.0.1'\nport={self.port}\nunix_socket_directories=''\n"
                )
                settings.write("fsync=off\n")  # Only the server is crashed, never the machine.
            self.start()
        except BaseException:
            shutil.rmtree(self._folder)
            raise
        return self

    def __exit__(self, *_):
        if (self._folder / "data" / "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", f"--log={self._folder / 'log'}")

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def url(self, database="postgres"):
        return f"postgresql://rxadk@127.0.0.1:{self.port}/{database}"

    def new_schema(self):
        """A URL with no tables behind it. A schema costs far less to make than a database."""
        self.query(self.url(), f"CREATE SCHEMA {(name := next(self._names))}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    @staticmethod
    def query(url, statement):
        import psycopg

        with psycopg.connect(url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *arguments):
        command = [self._programs / program, f"--pgdata={self._folder / 'data'}", *arguments]
        done = subprocess.run(command, user=self._user, cwd=self._folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}")
