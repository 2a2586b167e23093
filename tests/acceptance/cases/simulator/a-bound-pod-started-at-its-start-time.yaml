about: A pod that arrives bound runs from its given start. One that is being deleted leaves at its deadline.
until: 1m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: old, annotations: {moorage.dev/runs-for: 10m}}
    spec: {nodeName: a, containers: [{name: c, image: x, resources: {requests: {cpu: "2"}}}]}
    status: {startTime: "2029-12-31T23:50:20Z"}
  - apiVersion: v1
    kind: Pod
    metadata: {name: leaving, deletionTimestamp: "2030-01-01T00:00:40Z"}
    spec: {nodeName: a, containers: [{name: c, image: x, resources: {requests: {cpu: "2"}}}]}
  - {apiVersion: v1, kind: Pod, metadata: {name: next}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "4"}}}]}}
expect:
  - get('Pod', 'old', 'status', 'containerStatuses', 0, 'state', 'terminated', 'finishedAt') == '2030-01-01T00:00:20Z'
  - not exists('Pod', 'leaving')
  - get('Pod', 'next', 'status', 'startTime') == '2030-01-01T00:00:40Z'
