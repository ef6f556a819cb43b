"""The type variables of the whole package: an item, an item that only comes out, and a result."""

from typing import TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")
