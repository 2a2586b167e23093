# Spreading small pods strands GPUs that a large one needs. Packing keeps them whole.
#
#     moorage simulate examples/packing.yaml --scoring pack
#
# All three pods start. With `--scoring spread` each node is left with 1.5 GPUs, and `train` waits.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable:
    cpu: "16"
    memory: 64Gi
    pods: "110"
    nvidia.com/gpu: "2"
    # With these, 100 for each device, the GPUs can be shared.
    koordinator.sh/gpu-core: "200"
    koordinator.sh/gpu-memory-ratio: "200"
---
apiVersion: v1
kind: Node
metadata: {name: gpu-2}
status:
  allocatable:
    cpu: "16"
    memory: 64Gi
    pods: "110"
    nvidia.com/gpu: "2"
    koordinator.sh/gpu-core: "200"
    koordinator.sh/gpu-memory-ratio: "200"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: embed}
spec:
  replicas: 2
  selector: {matchLabels: {app: embed}}
  template:
    metadata: {labels: {app: embed}}
    spec:
      containers:
        # Half of one device.
        - {name: main, image: embed, resources: {limits: {cpu: "2", koordinator.sh/gpu: "50"}}}
---
apiVersion: v1
kind: Pod
metadata: {name: train, annotations: {moorage.dev/arrives-after: 1m}}
spec:
  containers: [{name: main, image: train, resources: {limits: {cpu: "4", nvidia.com/gpu: "2"}}}]
