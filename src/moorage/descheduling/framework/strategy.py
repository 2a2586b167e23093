"""The base of the built-in deschedule and balance plugins."""

from moorage.descheduling.framework.pass_state import Defender
from moorage.descheduling.framework.profile import DeschedulerProfile


class Strategy(Defender):
    """A built-in plugin, with the parts of its profile that all of them use."""

    minds_finished_pods = False

    def __init__(self, profile: DeschedulerProfile) -> None:
        self.profile = profile
        self.profile_name = profile.name
        self.evictor = profile.evictor
        self.ledger = profile.ledger
        self.occupancy = profile.occupancy
        self.moves = profile.mover.moves
        self.effort = profile.mover.effort
