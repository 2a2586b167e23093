about: Pods whose ReplicaSet is not listed count for the Deployment that selects them.
until: 1m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: web-5d9-abcde
      labels: {app: web, pod-template-hash: 5d9}
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web-5d9, uid: rs, controller: true}]
    spec: {nodeName: a, containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 2
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}}
expect:
  - len(items('Pod')) == 2 and bound('pod-template-hash=5d9') == 2
  - exists('Pod', 'web-5d9-abcde') and len(items('ReplicaSet')) == 1
