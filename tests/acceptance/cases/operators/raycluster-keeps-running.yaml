about: A RayCluster in no queue gets its pods, and keeps their room from a pod that needs the whole node.
until: 3m
objects:
- apiVersion: v1
  kind: Node
  metadata: {name: n1}
  status:
    allocatable: {cpu: '4', memory: 64Gi, pods: '110'}
- apiVersion: ray.io/v1
  kind: RayCluster
  metadata: {name: a}
  spec:
    headGroupSpec:
      rayStartParams: {}
      template:
        metadata:
          labels: {app: a}
        spec:
          containers:
          - name: main
            image: x
            resources:
              requests: {cpu: '1'}
    workerGroupSpecs:
    - groupName: work
      replicas: 2
      rayStartParams: {}
      template:
        metadata:
          labels: {app: a}
        spec:
          containers:
          - name: main
            image: x
            resources:
              requests: {cpu: '1'}
- apiVersion: v1
  kind: Pod
  metadata:
    name: next
    annotations: {moorage.dev/arrives-after: 10s}
  spec:
    containers:
    - name: c
      image: x
      resources:
        requests: {cpu: '4'}
expect: ['get(''RayCluster'', ''a'', ''status'', ''state'') == ''ready''', 'bound(''ray.io/cluster=a,ray.io/node-type=head'')
    == 1 and bound(''ray.io/group=work'') == 2', pending('next'), not items('Workload')]
