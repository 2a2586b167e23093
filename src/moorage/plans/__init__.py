"""Gives units that have waited long a promised start, and lets others fill the gap before it.

waiter      what a feature supplies for a unit that waits
lines       who is next to get a plan
timeline    when the nodes' occupants end, as columns
search      the earliest time at which a unit has room and quota
plans       the standing plans: who may enter their room, and when they move
records     the annotation and the Events
unqueued    the waiter of a pod, a gang or a Reservation
"""
