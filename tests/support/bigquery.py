"""bqemulator on loopback, and the official client aimed at it."""

import os
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

# The emulator runs DuckDB's `INSTALL spatial`, which downloads unless the extension is already installed.
_INSTALL_FROM_DISK = """
import duckdb, duckdb_extension_spatial, pathlib
folder = pathlib.Path(duckdb_extension_spatial.__file__).parent / "extensions" / f"v{duckdb.__version__}"
file = (folder / "spatial.duckdb_extension").resolve(strict=True)
duckdb.connect().install_extension(str(file))
"""


@contextmanager
def emulator(home):
    """Gives its address."""
    if not (program := os.environ.get("RXADK_BQEMULATOR")):
        pytest.skip("Set RXADK_BQEMULATOR to the bqemulator program: .ci/run shows how to install it.")
    env = {"HOME": str(home), "BQEMU_ENABLE_FORMAT_EXTENSIONS": "false"}
    subprocess.run([Path(program).with_name("python"), "-c", _INSTALL_FROM_DISK], env=env, check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [program, "start", "--rest-port", str(port), "--grpc-port", "0", "--log-level", "error"]
    with subprocess.Popen(command, env=env, cwd=home) as process:
        try:
            _wait_for(port, process)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def _wait_for(port, process):
    deadline = time.monotonic() + 90
    while process.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError("bqemulator did not start.")
