about: A SparkApplication in no queue gets its pods, and ends with them. A pod that needs the whole node starts only then.
until: 3m
objects:
- apiVersion: v1
  kind: Node
  metadata: {name: n1}
  status:
    allocatable: {cpu: '4', memory: 64Gi, pods: '110'}
- apiVersion: sparkoperator.k8s.io/v1beta2
  kind: SparkApplication
  metadata: {name: a}
  spec:
    driver:
      memory: 512m
      labels: {app: a}
      annotations: {moorage.dev/runs-for: 1m}
    executor:
      instances: 2
      memory: 512m
      labels: {app: a}
      annotations: {moorage.dev/runs-for: 1m}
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
expect: ['get(''SparkApplication'', ''a'', ''status'', ''applicationState'', ''state'') == ''COMPLETED''', 'exists(''Pod'',
    ''a-driver'') and len(items(''Pod'', ''spark-role=executor'')) == 2', 'get(''Pod'', ''next'', ''status'', ''startTime'')
    >= ''2030-01-01T00:01:00Z''', not items('Workload')]
