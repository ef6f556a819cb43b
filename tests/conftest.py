import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.certificates import one_certificate, one_certificate_file  # noqa: F401
from tests.support.modules import forget_modules_in

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Or each full collection would walk the imported modules and all the collected tests."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def no_cloud_settings(monkeypatch):
    """A developer's own keys and endpoints must never send a test to an outside host."""
    for name in list(os.environ):
        if name.startswith(("GOOGLE_", "GEMINI_", "OPENAI_", "OTEL_")):
            monkeypatch.delenv(name)


@pytest.fixture
def tmp_path(tmp_path):
    yield tmp_path
    forget_modules_in(tmp_path)
