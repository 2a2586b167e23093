about: Jobs keep to their parallelism, count what a given status counts, and fail at their deadline.
until: 150s
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: waves}
    spec:
      parallelism: 2
      completions: 3
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: indexed}
    spec:
      parallelism: 2
      completions: 6
      completionMode: Indexed
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: late}
    spec:
      completions: 5
      activeDeadlineSeconds: 70
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: resumed}
    spec:
      completions: 4
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
    status: {succeeded: 3}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: done}
    spec:
      completions: 1
      template:
        metadata: {annotations: {moorage.dev/runs-for: 1m}}
        spec: {restartPolicy: Never, containers: [{name: c, image: x, resources: {requests: {cpu: "100m"}}}]}
    status: {conditions: [{type: Complete, status: "True"}]}
expect:
  - get('Job', 'waves', 'status', 'completionTime') == '2030-01-01T00:02:00Z'
  - cond('Job', 'waves', 'Complete') == 'True' and len(items('Pod', 'job-name=waves')) == 3
  - get('Job', 'indexed', 'status', 'completedIndexes') == '0-3' and get('Job', 'indexed', 'status', 'active') == 2
  - bound('batch.kubernetes.io/job-completion-index=5') == 1
  - reason('Job', 'late', 'Failed') == 'DeadlineExceeded' and bound('job-name=late') == 0
  - cond('Job', 'resumed', 'Complete') == 'True' and len(items('Pod', 'job-name=resumed')) == 1
  - not items('Pod', 'job-name=done')
