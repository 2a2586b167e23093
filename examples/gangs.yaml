# Pods that start together or not at all.
#
#     moorage simulate examples/gangs.yaml
#
# Three of the four `train` pods would fit at 1m, but none starts until `notebook` ends at 10m.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}}
---
apiVersion: v1
kind: Pod
metadata: {name: notebook, annotations: {moorage.dev/runs-for: 10m}}
spec:
  containers: [{name: main, image: jupyter, resources: {limits: {nvidia.com/gpu: "1"}}}]
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata: {name: train}
spec: {minMember: 4}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, annotations: {moorage.dev/arrives-after: 1m}}
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train} # This makes them its members.
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "2"}}}]
