"""The base of our values, and their ids."""

import os
import random

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

# Ids name things and guard nothing, so they need not cost a system call each as uuid4 does.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def new_id() -> str:
    return _random.getrandbits(128).to_bytes(16).hex()


class Value(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        alias_generator=to_camel,
        populate_by_name=True,
        ser_json_bytes="base64",
        val_json_bytes="base64",
    )
