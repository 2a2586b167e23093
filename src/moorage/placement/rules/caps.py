"""Holds whose members may not draw on the node's free room, however much there is."""

from moorage.ledger.columns import View
from moorage.ledger.occupants import Hold
from moorage.ledger.shape import Shape
from moorage.placement.refusal import Reason
from moorage.placement.rules.room import insufficient


def over_caps(shape: Shape, hold: Hold, view: View) -> list[Reason]:
    """Why the hold cannot take one more occupant of this shape."""
    inner = [occupant.charged for occupant in hold.within()]
    reasons = []
    for name, cap in hold.caps.items():
        if asked := shape.requests.get(name):
            drawn = sum(each.soon.get(name, 0) for each in inner)
            if view is View.BOTH:
                drawn = max(drawn, sum(each.now.get(name, 0) for each in inner))
            if drawn + asked > cap:
                reason = insufficient(name)
                reasons.append(reason._replace(text=f"{hold.policy.name}(s) {reason.text}"))
    return reasons


def short_by_node(reasons: list[Reason]) -> list[Reason]:
    """Reword a lack as Koordinator does, for a member that the node's free room cannot top up."""
    return [
        each._replace(text=f"{each.text} by node") if each.text.startswith("Insufficient") else each
        for each in reasons
    ]
