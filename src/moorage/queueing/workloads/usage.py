"""The unit in which quota is kept and used."""

from collections.abc import Mapping
from typing import NamedTuple


class FlavorResource(NamedTuple):
    """One resource in one flavor, such as the CPUs of spot nodes."""

    flavor: str
    resource: str


Usage = Mapping[FlavorResource, int]
