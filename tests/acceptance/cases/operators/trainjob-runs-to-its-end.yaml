about: A TrainJob in no queue gets its pods, and ends with them. A pod that needs the whole node starts only then.
until: 3m
objects:
- apiVersion: v1
  kind: Node
  metadata: {name: n1}
  status:
    allocatable: {cpu: '4', memory: 64Gi, pods: '110'}
- apiVersion: trainer.kubeflow.org/v1alpha1
  kind: ClusterTrainingRuntime
  metadata: {name: a}
  spec:
    template:
      spec:
        replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                metadata:
                  labels: {app: a}
                  annotations: {moorage.dev/runs-for: 1m}
                spec:
                  containers:
                  - name: node
                    image: x
                    resources:
                      requests: {cpu: '1'}
- apiVersion: trainer.kubeflow.org/v1alpha1
  kind: TrainJob
  metadata: {name: a}
  spec:
    runtimeRef: {name: a}
    trainer: {numNodes: 3}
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
expect: ['cond(''TrainJob'', ''a'', ''Complete'') == ''True''', 'cond(''JobSet'', ''a'', ''Completed'') == ''True'' and
    len(items(''Pod'', ''jobset.sigs.k8s.io/replicatedjob-name=node'')) == 3', 'get(''Pod'', ''next'', ''status'', ''startTime'')
    >= ''2030-01-01T00:01:00Z''', not items('Workload')]
