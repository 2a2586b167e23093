about: Volcano's Job in no queue gets its pods, and ends with them. A pod that needs the whole node starts only then.
until: 3m
objects:
- apiVersion: v1
  kind: Node
  metadata: {name: n1}
  status:
    allocatable: {cpu: '4', memory: 64Gi, pods: '110'}
- apiVersion: batch.volcano.sh/v1alpha1
  kind: Job
  metadata: {name: a}
  spec:
    tasks:
    - name: work
      replicas: 3
      template:
        metadata:
          labels: {app: a}
          annotations: {moorage.dev/runs-for: 1m}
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
expect: ['get(''Job'', ''a'', ''status'', ''state'', ''phase'') == ''Completed''', 'len(items(''Pod'', ''volcano.sh/task-spec=work''))
    == 3 and exists(''Pod'', ''a-work-2'')', 'get(''Pod'', ''next'', ''status'', ''startTime'') >= ''2030-01-01T00:01:00Z''',
  not items('Workload')]
