"""Kueue's quota and admission, with quota and room decided together. Start at `feature`.

Each line uses only those below it:

feature, overview    the order of a step; quota and waits, for people to read
standings            whose share is ahead, for people to read
lifecycle            each Workload from its object into a backlog, and back
admission/           rounds and their plans; places, pending preemptions, checks and status
quota/, jobs/        ClusterQueues and cohorts; the Job or pods behind each Workload
workloads/           what is known of one Workload
"""
