about: >-
  A pod is nominated to a node whose victim is leaving. A queued Job of higher pod priority arrives, and gets that
  room though it may evict nobody.
until: 10m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 32Gi, pods: "110"}}}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: middle}, value: 10}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100, preemptionPolicy: Never}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: std}}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: team}
    spec:
      namespaceSelector: {}
      resourceGroups: [{coveredResources: [cpu], flavors: [{name: std, resources: [{name: cpu, nominalQuota: 4}]}]}]
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: team}, spec: {clusterQueue: team}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: victim}
    spec: {nodeName: a, terminationGracePeriodSeconds: 120, containers: [{name: c, image: x, resources: {requests: {cpu: "4"}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: nominee, annotations: {moorage.dev/arrives-after: 10s}}
    spec: {priorityClassName: middle, containers: [{name: c, image: x, resources: {requests: {cpu: "4"}}}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: urgent, labels: {kueue.x-k8s.io/queue-name: team}, annotations: {moorage.dev/arrives-after: 30s}}
    spec:
      suspend: true
      template:
        metadata: {labels: {app: urgent}}
        spec: {priorityClassName: high, restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "4"}}}]}
expect:
  - nodes('app=urgent') == ['a']
  - pending('nominee')
  - len(events('Preempted')) == 1
