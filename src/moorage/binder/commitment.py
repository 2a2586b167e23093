"""A unit whose members must all be ready before the first of them is bound."""

from moorage.binder.member import Member, Report


class Commitment:
    __slots__ = ("has_waited", "insists", "members", "report", "unready")

    def __init__(self, report: Report, size: int, *, insists: bool) -> None:
        self.report = report
        self.insists = insists
        """Whether a member keeps its room, and is sent again, if its Bind fails for now."""
        self.members: list[Member] = []
        self.unready = size
        """Members that have not passed PreBind. From 0 on, each is on its own."""
        self.has_waited = False
        """Whether the cluster may have changed since the proposal."""
