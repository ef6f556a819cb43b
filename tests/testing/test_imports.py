"""The instruments load on first use, whichever of them is first."""

import subprocess
import sys

import pytest

PROGRAM = """
import importlib, pkgutil, sys
import rxadk.testing as testing

assert not {"rxadk.plugins", "rxadk.testing.harness", "rxadk.tracing"} & set(sys.modules)
before = set(sys.modules)
for first in [each.name for each in pkgutil.iter_modules(testing.__path__, "rxadk.testing.") if each.ispkg]:
    for name in set(sys.modules) - before:
        if name.startswith("rxadk.testing."):
            del sys.modules[name]
            vars(testing).pop(name.rpartition(".")[2], None)
    importlib.import_module(first)
assert all(getattr(testing, name) and name in dir(testing) for name in testing.__all__)
assert not hasattr(testing, "no_such_name")
"""


@pytest.mark.slow
def test_a_scripted_model_loads_no_instrument_and_any_instrument_may_be_loaded_first():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
