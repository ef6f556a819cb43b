from json import dumps

from tests.support.traced_shop.stock import price


def quote(item):
    return dumps(price(item))
