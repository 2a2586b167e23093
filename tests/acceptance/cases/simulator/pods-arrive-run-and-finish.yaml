about: A pod waits for the node until the pod before it has finished, and its own run counts from its start.
until: 2m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: first, annotations: {moorage.dev/runs-for: 1m}}
    spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "3"}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: second, annotations: {moorage.dev/arrives-after: 10s, moorage.dev/runs-for: 90s}}
    spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "3"}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: too-late, annotations: {moorage.dev/arrives-after: 121s}}
    spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}
expect:
  - get('Pod', 'first', 'status', 'phase') == 'Succeeded'
  - get('Pod', 'second', 'metadata', 'creationTimestamp') == '2030-01-01T00:00:10Z'
  - get('Pod', 'second', 'status', 'startTime') == '2030-01-01T00:01:00Z'
  - get('Pod', 'second', 'status', 'phase') == 'Running' and cond('Pod', 'second', 'Ready') == 'True'
  - not exists('Pod', 'too-late')
