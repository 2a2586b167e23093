"""What each kind of job means: its pod sets, its suspend field and its end.

Nothing here reads a store or writes. Queueing and the simulated operators share it.
"""

from moorage.job_kinds.kind import JobEnd, JobKind, JobLayout, JobPodSet, Lookup
from moorage.job_kinds.registry import JobKinds

__all__ = ["JobEnd", "JobKind", "JobKinds", "JobLayout", "JobPodSet", "Lookup"]
