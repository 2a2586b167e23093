"""Room that is booked for a later time.

bookings      Reservations with a start, from when they have a node until they are Available
search        room that is sure to be free at such a start
clearing      the eviction of pods that a booking let in for their low priority
maintenance   nodes that are booked for nobody
"""
