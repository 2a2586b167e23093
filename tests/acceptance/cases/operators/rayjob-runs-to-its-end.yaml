about: A RayJob in no queue gets its pods, and ends with them. A pod that needs the whole node starts only then.
until: 3m
objects:
- apiVersion: v1
  kind: Node
  metadata: {name: n1}
  status:
    allocatable: {cpu: '4', memory: 64Gi, pods: '110'}
- apiVersion: ray.io/v1
  kind: RayJob
  metadata: {name: a}
  spec:
    entrypoint: x
    shutdownAfterJobFinishes: true
    rayClusterSpec:
      headGroupSpec:
        rayStartParams: {}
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
      workerGroupSpecs:
      - groupName: work
        replicas: 2
        rayStartParams: {}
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
expect: ['get(''RayJob'', ''a'', ''status'', ''jobStatus'') == ''SUCCEEDED''', 'not items(''RayCluster'') and not items(''Pod'',
    ''app=a'')', 'get(''Pod'', ''next'', ''status'', ''startTime'') >= ''2030-01-01T00:01:00Z''', not items('Workload')]
