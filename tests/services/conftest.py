import pytest

from rxadk.services import DatabaseSessionService
from tests.support import postgres


@pytest.fixture(scope="session")
def cluster():
    if postgres.programs() is None:
        pytest.skip("PostgreSQL is not installed")
    with postgres.Cluster() as started:
        yield started


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/sessions.db"
    return request.getfixturevalue("cluster").new_schema()


@pytest.fixture
def connect():
    """Each service stands for another process: it has its own connections and its own queue."""
    services = []
    yield lambda url: services.append(DatabaseSessionService(url)) or services[-1]
    for service in services:
        service.close().blocking_await()
