about: A LeaderWorkerSet in no queue gets its pods, and keeps their room from a pod that needs the whole node.
until: 3m
objects:
- apiVersion: v1
  kind: Node
  metadata: {name: n1}
  status:
    allocatable: {cpu: '4', memory: 64Gi, pods: '110'}
- apiVersion: leaderworkerset.x-k8s.io/v1
  kind: LeaderWorkerSet
  metadata: {name: a}
  spec:
    leaderWorkerTemplate:
      size: 3
      workerTemplate:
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
expect: ['get(''LeaderWorkerSet'', ''a'', ''status'', ''readyReplicas'') == 1', 'node(''a-0'') == node(''a-0-2'') == ''n1''
    and bound(''leaderworkerset.sigs.k8s.io/name=a,leaderworkerset.sigs.k8s.io/group-index=0'') == 3', pending('next'),
  not items('Workload')]
