# Two teams share 8 GPUs. One borrows what the other leaves idle, and has to give it back.
#
#     moorage simulate examples/queueing.yaml --until 40m
#
# `sweep` takes all 8. At 10m `finetune` preempts it, and runs for 20m. Then `sweep` starts again.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: any}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: vision}
spec:
  namespaceSelector: {}
  cohortName: research # Queues of one cohort lend each other their idle quota.
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: any, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: speech}
spec:
  namespaceSelector: {}
  cohortName: research
  preemption: {reclaimWithinCohort: Any} # It takes back what it has lent.
  resourceGroups:
    - coveredResources: [nvidia.com/gpu]
      flavors: [{name: any, resources: [{name: nvidia.com/gpu, nominalQuota: 4}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: vision}
spec: {clusterQueue: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: speech}
spec: {clusterQueue: speech}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, labels: {kueue.x-k8s.io/queue-name: vision}}
spec:
  suspend: true # Admission lifts this.
  parallelism: 4
  completions: 4
  template:
    metadata: {annotations: {moorage.dev/runs-for: 2h}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "2"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  labels: {kueue.x-k8s.io/queue-name: speech}
  annotations: {moorage.dev/arrives-after: 10m}
spec:
  suspend: true
  template:
    metadata: {annotations: {moorage.dev/runs-for: 20m}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "4"}}}]
