"""Places pending pods and gangs, and preempts for them. Start at `scheduler`.

scheduler                 follows the pods, and runs the queue
pending, pods, gangs      one turn: ask `cycle` for room, and then bind, wait or block
gang_queue                whether a gang queues whole or its members go singly
nominations               how room that victims have yet to leave is recorded and read back
pod_status, gang_status   what users are told
"""
