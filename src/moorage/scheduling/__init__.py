"""Places pending pods and gangs, and preempts for them. Start at `scheduler`.

scheduler                 follows the pods, and runs the queue
pending, pods, gangs      one turn: ask `cycle` for room, and then bind, wait or block
gang_queue                whether a gang queues whole or its members go singly
nominations               how room that victims have yet to leave is recorded and read back
min_resources, headcount  sums that tell when a gang is worth another try
first_turns               the units that a restart cut short
bind_refusals             stops a unit whose binds always fail from preempting
outlook                   what a turn would do, for `explain`
pod_status, gang_status   what users are told
"""
