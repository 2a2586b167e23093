# How many different things wait at each stage when a case ends, where its story says so.
gangs/unfit-gang-holds-nothing: {gang: 1}
gangs/waits-for-enough-members: {gang: 2}
preemption/nominated-while-victim-drains: {preemption: 1}
provisioning/atomic-beyond-the-maximum-adds-nothing: {provisioning: 1}
provisioning/booking-keeps-other-pods-out: {nodes: 1}
queueing/job-waits-for-quota: {quota: 1}
queueing/namespace-selector: {queue: 2}
queueing/pending-check-holds-quota-and-room: {checks: 1, nodes: 1}
queueing/stop-policies: {queue: 2}
queueing/two-queues-never-split-the-nodes: {nodes: 1}
reservations/pinned-and-waiting: {nodes: 1}
