"""Works out whether and how a Workload can be admitted, and changes nothing. Start at `planner`.

gangs, batch           the Workloads that must be admitted together
planner, flavors       how many pods, and in which flavors; `plan` has the answers
room                   whether the pods fit on nodes
preemption, vacancy    who must leave, and the nodes once they have
victims, unqueued      Workloads as victims, and pods that have no Workload
fair_victims           victims under fair sharing
trees                  which flavors suit a topology request
surveys, rivals        every choice that has quota, and who would take the room that moves free
bounds                 quick answers that spare a search
"""
