"""Koordinator's Reservation: room on one node, kept for its owners. Start at `lifecycle`.

lifecycle, state, spec   each Reservation from Pending to its end
pending, turn              finding it a node, alone or as a gang
holds                      its room on the ledger, with its members inside
keeper, directory          which reservations a pod may use, best first
status, garbage            what is written, and the deletion of the old
"""
