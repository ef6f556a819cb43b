"""Cheap HTTP clients. Each one parses every trusted certificate as it is built, and loopback needs none."""

from pathlib import Path

import certifi
import pytest

END = "-----END CERTIFICATE-----\n"


@pytest.fixture(scope="session")
def one_certificate_file(tmp_path_factory):
    file = tmp_path_factory.mktemp("certificates") / "one.pem"
    file.write_text(Path(certifi.where()).read_text("utf-8").partition(END)[0] + END, "utf-8")
    return file


@pytest.fixture(autouse=True)
def one_certificate(one_certificate_file, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(one_certificate_file))
