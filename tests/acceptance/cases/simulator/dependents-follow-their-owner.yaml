about: A deleted Deployment's pods get their grace period and go. A pod whose owner was never listed stays.
until: 2m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, annotations: {moorage.dev/deleted-after: 1m}}
    spec:
      replicas: 3
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web, v: one}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: stray, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: other, uid: x, controller: true}]}
    spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}
  - {apiVersion: v1, kind: Pod, metadata: {name: next}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "3"}}}]}}
expect:
  - not items('ReplicaSet') and not items('Pod', 'app=web') and node('stray') == 'a'
  - get('Pod', 'next', 'status', 'startTime') == '2030-01-01T00:01:30Z'
