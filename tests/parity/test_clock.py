"""The port's readings of the clock follow the scripted one."""

from types import ModuleType

import pytest

from rxadk.parity._port.clock import scripted_clock

JULY_2001 = 994_000_000.0


@pytest.mark.parametrize(
    "source",
    [
        "import time\ndef year(): return time.gmtime(time.time()).tm_year",
        "import time\ndef year(clock=time.time): return time.gmtime(clock()).tm_year",
        "from datetime import UTC, datetime\ndef year(): return datetime.now(UTC).year",
        "from datetime import datetime\ndef year(): return datetime.today().year",
        "from datetime import date\ndef year(): return date.today().year",
        "import datetime as dt\ndef year(): return isinstance(day := dt.date.today(), dt.date) and day.year",
    ],
)
def test_each_way_to_read_the_time_is_scripted_and_then_restored(source):
    exec(source, vars(port := ModuleType("port")))
    with scripted_clock([port], lambda: JULY_2001) as found:
        assert (found, port.year()) == (True, 2001)
    assert port.year() > 2001
