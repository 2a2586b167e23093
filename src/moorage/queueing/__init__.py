"""Kueue's quota and admission, with quota and room decided together. Start at `feature`.

ownership, jobs, pods        a Workload for each Job, pod or pod group, which is started and stopped
lifecycle, entry, status     each Workload from its object to a place in line, and back
queues, quota, backlog       ClusterQueues and cohorts, their arithmetic, and who waits in them
admission                    rounds in which each queue's head is tried
flavors, room, victims       one try: flavors that have quota, nodes that have room, whom to preempt
pledges, places              what is kept for a preemptor, and for an admitted Workload's pods
checks, eviction             provisioning checks, and the causes for giving quota back
"""
