"""Koordinator's Reservation: room on one node, kept for its owners. Start at `lifecycle`.

lifecycle, state, spec   each Reservation from Pending to its end
pending, turn, gangs     finding it a node, alone or as a gang
seating, pre_allocation  room that needs no search: a move's, or that of pods that run
holds, nominations       the holders of its room, and of the room that it waits for
ahead/                   bookings for a later time, and maintenance windows
matching/                which Reservations a pod may use, best first
status, garbage          what is written, and the deletion of the old
"""
