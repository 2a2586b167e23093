about: A PyTorchJob in no queue gets its pods, and ends with them. A pod that needs the whole node starts only then.
until: 3m
objects:
- apiVersion: v1
  kind: Node
  metadata: {name: n1}
  status:
    allocatable: {cpu: '4', memory: 64Gi, pods: '110'}
- apiVersion: kubeflow.org/v1
  kind: PyTorchJob
  metadata: {name: a}
  spec:
    pytorchReplicaSpecs:
      Master:
        replicas: 1
        template:
          metadata:
            labels: {app: a}
            annotations: {moorage.dev/runs-for: 1m}
          spec:
            containers:
            - name: pytorch
              image: x
              resources:
                requests: {cpu: '1'}
      Worker:
        replicas: 2
        template:
          metadata:
            labels: {app: a}
            annotations: {moorage.dev/runs-for: 1m}
          spec:
            containers:
            - name: pytorch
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
expect: ['cond(''PyTorchJob'', ''a'', ''Succeeded'') == ''True''', 'exists(''Pod'', ''a-master-0'') and len(items(''Pod'',
    ''training.kubeflow.org/job-name=a,training.kubeflow.org/replica-type=worker'')) == 2', 'get(''Pod'', ''next'', ''status'',
    ''startTime'') >= ''2030-01-01T00:01:00Z''', not items('Workload')]
