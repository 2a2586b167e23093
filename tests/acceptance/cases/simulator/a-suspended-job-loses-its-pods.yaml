about: Suspending a Job deletes its pods, and resuming one makes them.
until: 55s
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: stops}
    spec:
      parallelism: 2
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: stops, annotations: {moorage.dev/arrives-after: 10s}}
    spec:
      parallelism: 2
      suspend: true
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: starts}
    spec:
      suspend: true
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: starts, annotations: {moorage.dev/arrives-after: 20s}}
    spec:
      suspend: false
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
expect:
  - not items('Pod', 'job-name=stops') and cond('Job', 'stops', 'Suspended') == 'True'
  - not get('Job', 'stops', 'status', 'active') and not get('Job', 'stops', 'status', 'failed')
  - bound('job-name=starts') == 1 and get('Job', 'starts', 'status', 'startTime') == '2030-01-01T00:00:20Z'
