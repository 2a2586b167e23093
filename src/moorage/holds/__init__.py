"""The one life of every hold. Start at `holds`.

A feature says what it wants held and how that is written into its objects. All else is here.

policy         the kinds of hold
hold_set       one unit's holds, and the `Holder` that a feature supplies for them
holds          making, recording, resizing, handing over and releasing a set
upkeep         what happens by itself: rechecks, moves to other room, the end of a wait
soundness      whether a node can still honour a hold
restore        holding everything again after a restart
displacement   holds that give way to a higher priority
daemon_access  holds that give way to a DaemonSet's pod
departures     the pods that are to leave, and whose room may be counted on
ends           when pods and holds are bound to have ended
ahead          sets with a start, whose room is open to others until then
forecast       what a node has to spare at such a start
closed_nodes   nodes that take no pods for now
"""
