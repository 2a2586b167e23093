# The scenario of `moorage demo`: half an hour in a small GPU cluster.
# Change it, and run:  moorage simulate demo.yaml --until 30m --report demo.html
---
apiVersion: v1
kind: Node
metadata: {name: gpu-1, labels: {pool: gpu, kubernetes.io/hostname: gpu-1}}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}}
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2, labels: {pool: gpu, kubernetes.io/hostname: gpu-2}}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}}
---
apiVersion: v1
kind: Node
metadata: {name: cpu-1, labels: {pool: cpu, kubernetes.io/hostname: cpu-1}}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
apiVersion: v1
kind: Node
metadata: {name: cpu-2, labels: {pool: cpu, kubernetes.io/hostname: cpu-2}}
status: {allocatable: {cpu: "16", memory: 64Gi, pods: "110"}}
---
# Four GPUs are kept for a service that launches later, and takes three of them.
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Reservation
metadata: {name: launch}
spec:
  allocateOnce: false
  owners: [{labelSelector: {matchLabels: {app: inference}}}]
  template:
    spec:
      containers:
        - {name: main, image: serve, resources: {limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: inference, annotations: {moorage.dev/arrives-after: 10m}}
spec:
  replicas: 3
  selector: {matchLabels: {app: inference}}
  template:
    metadata: {labels: {app: inference}}
    spec:
      containers:
        - {name: main, image: serve, resources: {limits: {cpu: "4", memory: 32Gi, nvidia.com/gpu: "1"}}}
---
# A team has quota for 12 GPUs. Its second Job waits for the first, and its third preempts.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: gpu}
spec: {nodeLabels: {pool: gpu}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: research}
spec:
  namespaceSelector: {}
  preemption: {withinClusterQueue: LowerPriority}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: gpu
          resources:
            - {name: cpu, nominalQuota: 96}
            - {name: memory, nominalQuota: 768Gi}
            - {name: nvidia.com/gpu, nominalQuota: 12}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: research}
spec: {clusterQueue: research}
---
apiVersion: batch/v1
kind: Job
metadata: {name: sweep, labels: {kueue.x-k8s.io/queue-name: research}}
spec:
  suspend: true
  parallelism: 6
  completions: 6
  template:
    metadata: {annotations: {moorage.dev/runs-for: 12m}}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: train, resources: {limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "2"}}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  labels: {kueue.x-k8s.io/queue-name: research}
  annotations: {moorage.dev/arrives-after: 1m}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    metadata: {annotations: {moorage.dev/runs-for: 1h}}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: train, resources: {limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: WorkloadPriorityClass
metadata: {name: urgent}
value: 1000
---
apiVersion: batch/v1
kind: Job
metadata:
  name: hotfix
  labels: {kueue.x-k8s.io/queue-name: research, kueue.x-k8s.io/priority-class: urgent}
  annotations: {moorage.dev/arrives-after: 21m}
spec:
  suspend: true
  parallelism: 3
  completions: 3
  template:
    metadata: {annotations: {moorage.dev/runs-for: 20m}}
    spec:
      restartPolicy: Never
      containers:
        - {name: main, image: train, resources: {limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}}}
---
# A request buys two nodes, both or none, and a gang starts on them.
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata:
  name: burst
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "0"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "2"
    capacity.cluster-autoscaler.kubernetes.io/cpu: "64"
    capacity.cluster-autoscaler.kubernetes.io/memory: 512Gi
    capacity.cluster-autoscaler.kubernetes.io/gpu-type: nvidia.com/gpu
    capacity.cluster-autoscaler.kubernetes.io/gpu-count: "8"
    capacity.cluster-autoscaler.kubernetes.io/labels: pool=burst
spec: {clusterName: main, replicas: 0}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: pretrain}
template:
  spec:
    nodeSelector: {pool: burst}
    containers:
      - {name: main, image: train, resources: {limits: {cpu: "48", memory: 384Gi, nvidia.com/gpu: "6"}}}
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: pretrain, annotations: {moorage.dev/arrives-after: 2m}}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: pretrain}, count: 2}]
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: pretrain, annotations: {moorage.dev/arrives-after: 5m}}
spec: {minMember: 2}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pretrain, annotations: {moorage.dev/arrives-after: 5m}}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: pretrain}
      annotations:
        moorage.dev/runs-for: 6h
        autoscaling.x-k8s.io/consume-provisioning-request: pretrain
        autoscaling.x-k8s.io/provisioning-class-name: best-effort-atomic-scale-up.autoscaling.x-k8s.io
    spec:
      restartPolicy: Never
      nodeSelector: {pool: burst}
      containers:
        - {name: main, image: train, resources: {limits: {cpu: "48", memory: 384Gi, nvidia.com/gpu: "6"}}}
---
# A wide Job is promised a start. A short Job fills the gap before it, as its limit ends in time.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata: {name: cpu}
spec: {nodeLabels: {pool: cpu}}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata: {name: solvers, annotations: {moorage.dev/protect-after: 0s}}
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu]
      flavors: [{name: cpu, resources: [{name: cpu, nominalQuota: 24}]}]
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: solvers}
spec: {clusterQueue: solvers}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: mesh
  labels: {kueue.x-k8s.io/queue-name: solvers, kueue.x-k8s.io/max-exec-time-seconds: "360"}
  annotations: {moorage.dev/arrives-after: 3m}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    metadata: {annotations: {moorage.dev/runs-for: 5m}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: solve, resources: {requests: {cpu: "12"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: wide
  labels: {kueue.x-k8s.io/queue-name: solvers, kueue.x-k8s.io/max-exec-time-seconds: "300"}
  annotations: {moorage.dev/arrives-after: 4m}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    metadata: {annotations: {moorage.dev/runs-for: 3m}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: solve, resources: {requests: {cpu: "12"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: short
  labels: {kueue.x-k8s.io/queue-name: solvers, kueue.x-k8s.io/max-exec-time-seconds: "120"}
  annotations: {moorage.dev/arrives-after: 6m}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    metadata: {annotations: {moorage.dev/runs-for: 1m}}
    spec:
      restartPolicy: Never
      containers: [{name: main, image: solve, resources: {requests: {cpu: "12"}}}]
---
# A node is tainted for repair, and its pods move one at a time, as their budget allows.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 4
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {pool: cpu}
      containers: [{name: main, image: web, resources: {requests: {cpu: "2", memory: 4Gi}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
---
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: main
    plugins: {deschedule: {enabled: [RemovePodsViolatingNodeTaints]}}
    pluginConfig: [{name: RemovePodsViolatingNodeTaints}]
---
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  labels: {pool: cpu, kubernetes.io/hostname: cpu-1}
  annotations: {moorage.dev/arrives-after: 15m}
spec: {taints: [{key: repair, effect: NoSchedule}]}
---
# Four GPUs are idle when it comes, but not on one node.
apiVersion: v1
kind: Pod
metadata: {name: notebook, annotations: {moorage.dev/arrives-after: 25m}}
spec:
  containers: [{name: main, image: jupyter, resources: {limits: {nvidia.com/gpu: "4"}}}]
