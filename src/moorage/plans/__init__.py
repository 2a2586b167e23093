"""Gives units that have waited long a promised start, and lets others fill the gap before it.

waiter      what a feature supplies for a unit that waits
lines       who is next to get a plan
timeline    when the nodes' occupants end, as columns
search      the earliest time at which a unit has room and quota
planner     finding, checking and keeping one plan's room and quota among the others'
passing     who may enter planned room
making_way  moving plans to other places, for a unit that they keep out
plans       the stage: when plans are made, checked and moved
records     the annotation and the Events
unqueued    the waiter of a pod, a gang or a Reservation
"""
