"""A Kubernetes scheduler for shared batch and GPU clusters.

The public surface is what this module exports, `moorage.plugins` and the command line.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from moorage.api import Explanation, InputError, Result, explain, simulate

__all__ = ["Explanation", "InputError", "Result", "explain", "simulate"]


def __getattr__(name: str) -> Any:
    # The engine needs NumPy, which `moorage --help` should not wait for.
    if name not in __all__:
        raise AttributeError(f"module 'moorage' has no attribute {name!r}")
    from moorage import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
