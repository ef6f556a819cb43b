import shutil
from contextlib import AsyncExitStack

import pytest

from rxadk.server import create_app
from tests.support.server import SESSION, Shop, redis_server, serving


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def serve(shop, tmp_path):
    """Starts a worker, by default of the shop, and gives a client for it. A test's workers share their stores."""
    async with AsyncExitStack() as stack:

        async def start(app=None, **options):
            api = create_app(app or shop.app, data_dir=tmp_path / "data", **options)
            client = await stack.enter_async_context(serving(api))
            client.api = api
            await client.post(SESSION)
            return client

        yield start
        shop.go_on.set()


@pytest.fixture
async def client(serve):
    return await serve()


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("Redis is not installed.")
    with redis_server(tmp_path_factory.mktemp("redis")) as url:
        yield url
