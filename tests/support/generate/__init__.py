"""Seeded small clusters and pods that reach every rule of placement.

All of it is valid for a real API server. Each seed switches on its own subset of the features, so
that some clusters are plain enough to be decided by scores and others pile rule upon rule.
"""

import os

from tests.support.generate.cluster import Generator

EFFORT = int(os.environ.get("MOORAGE_TEST_EFFORT", "1"))
"""The tests that use generated clusters try so many times as many."""

__all__ = ["EFFORT", "Generator"]
