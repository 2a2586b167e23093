about: Applying the manifest that a dumped workload came from replaces no pod.
until: 2m
unchanged: true
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db, uid: db}
    spec:
      template:
        spec:
          schedulerName: default-scheduler
          terminationGracePeriodSeconds: 30
          containers: [{name: c, image: x, ports: [{containerPort: 80, protocol: TCP}], resources: {}}]
  - apiVersion: v1
    kind: Pod
    metadata:
      name: db-0
      uid: first
      ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, uid: db, controller: true}]
    spec: {nodeName: a, containers: [{name: c, image: x}]}
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      template:
        spec:
          nodeSelector: {}
          containers: [{name: c, image: x, ports: [{containerPort: 80}], resources: {requests: {}}}]
expect:
  - get('Pod', 'db-0', 'metadata', 'uid') == 'first'
