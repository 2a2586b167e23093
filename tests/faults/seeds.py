"""Which story each seed stands for."""

import random

from tests.faults.bookings.story import booked_story
from tests.faults.clouds.story import cloud_story
from tests.faults.devices.story import with_devices
from tests.faults.mixes import mixed_story
from tests.faults.stories import story_of
from tests.faults.together.story import crowded_story


def claiming_story(seed):
    """Themes or a mix, with devices."""
    story = (mixed_story if seed % 3 == 1 else story_of)(seed)
    return with_devices(story, random.Random(f"devices {seed}"))


TELLERS = (
    *(story_of, mixed_story, crowded_story, mixed_story),
    *(story_of, mixed_story, claiming_story, cloud_story),
    *(story_of, mixed_story, story_of, mixed_story),
    *(story_of, mixed_story, story_of, booked_story),
)
"""By the seed's remainder."""


def story_for(seed):
    return TELLERS[seed % len(TELLERS)](seed)
