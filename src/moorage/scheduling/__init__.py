"""Places pending pods and gangs, and preempts for them. Start at `scheduler`.

scheduler                 follows the pods, and runs the queue
pending, pods, gangs      one turn: bind, or wait for victims, or preempt, or block
gang_queue                whether a gang queues whole or its members go singly
remedies, nominations     the ways to get room, and keeping it while victims leave
pod_status, gang_status   what users are told
"""
