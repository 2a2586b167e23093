"""Decides which Workloads get quota and room, and keeps that room. Start at `rounds`.

admissibility, time_limits   whether a Workload may wait in a backlog at all
filing                       sorts those that wait into equivalence classes
rounds, tournament           whose turn it is, by rank or by share
planning/                    the answer to one turn: flavors, room and victims
inadmissible, borrowers      the refused classes, and when each is tried again
guards                       the quota that a refused head keeps from those after it
pending                      the quota and room that a preemptor waits for
places, ranks                the room of a Workload with quota, and which place is for which pod
checks                       the admission check that asks for nodes
status, adoption             writing an admission, and taking over one that is written
eviction                     when a Workload gives its quota back
protection, booked           the quota that is kept for plans, and for bookings
"""
