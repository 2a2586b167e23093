"""kube-scheduler 1.34's default profile, one node at a time, with no cache and no cleverness.

It reads objects as the API server stores them and shares no code with moorage. The recordings in
`tests/oracle` and the live agreement test hold it to the real kube-scheduler.
"""

from tests.support.reference.cluster import Cluster
from tests.support.reference.judge import Verdict, judge

__all__ = ["Cluster", "Verdict", "judge"]
