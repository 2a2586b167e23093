"""A count of work done, by which a long search is cut into short steps."""


class Effort:
    """Counts work, in units of about one look at one pod."""

    __slots__ = ("spent",)

    def __init__(self) -> None:
        self.spent = 0
