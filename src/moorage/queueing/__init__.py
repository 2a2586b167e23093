"""Kueue's quota and admission, with quota and room decided together. Start at `feature`.

feature, overview    the order of a step; quota and waits, for people to read
standings, causes    whose share is ahead, and why a queue is missing; also `passing_limits`
held_up              keeps queued pods as they are while a kind cannot be read
config, fair_config  Kueue's `Configuration`
lifecycle, ends      each Workload from its object into a backlog, and back; its latest end
admission/           rounds and their plans; places, pending preemptions, checks and status
quota/, jobs/        ClusterQueues and cohorts; the Job or pods behind each Workload
intake/, adapters/   which work is in which queue; how each kind of job is read and suspended
workloads/           what is known of one Workload
"""
