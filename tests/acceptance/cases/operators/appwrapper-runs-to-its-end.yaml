about: An AppWrapper in no queue gets its pods, and ends with them. A pod that needs the whole node starts only then.
until: 3m
objects:
- apiVersion: v1
  kind: Node
  metadata: {name: n1}
  status:
    allocatable: {cpu: '4', memory: 64Gi, pods: '110'}
- apiVersion: workload.codeflare.dev/v1beta2
  kind: AppWrapper
  metadata: {name: a}
  spec:
    components:
    - template:
        apiVersion: batch/v1
        kind: Job
        metadata: {name: a}
        spec:
          parallelism: 3
          completions: 3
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
              restartPolicy: Never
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
expect: ['get(''AppWrapper'', ''a'', ''status'', ''phase'') == ''Succeeded''', 'len(items(''Pod'', ''workload.codeflare.dev/appwrapper=a''))
    == 3', 'get(''Pod'', ''next'', ''status'', ''startTime'') >= ''2030-01-01T00:01:00Z''', not items('Workload')]
