import asyncio
from contextlib import suppress


def price(item, api_key=None, **extras):
    return _base() + len(item)


def _base():
    return 10


async def reserve(item):
    await asyncio.sleep(0)
    return {"item": item, "price": price(item)}


def count(limit):
    yield from range(limit)


async def arrivals():
    for item in ("nut", "bolt"):
        yield price(item)


def echo():
    try:
        heard = yield "ready"
        yield heard
    except KeyError:
        yield "caught"
    return "bye"


async def async_echo():
    try:
        heard = yield "ready"
        yield heard
    except KeyError:
        yield "caught"


def fail(message):
    raise LookupError(message)


class Cart:
    def add(self, item):
        return self._weigh(item)

    def _weigh(self, item):
        return 1.5

    @staticmethod
    def limit():
        return 3

    @classmethod
    def kind(cls):
        return cls.__name__


async def checkout(item: str) -> dict:
    """Buy an item."""
    price(item, "hunter2", note="x" * 100)
    cart = Cart()
    with suppress(LookupError):
        fail("none left")
    return {
        "reserved": await reserve(item),
        "cart": [cart.add(item), cart.limit(), cart.kind()],
        "counted": [*count(5), *count(0), *[each async for each in arrivals()]],
    }
