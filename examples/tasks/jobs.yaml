# vision fills the cluster and queues more. An hour later, speech wants its GPUs.
apiVersion: batch/v1
kind: Job
metadata:
  name: pretrain
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    metadata: {annotations: {moorage.dev/runs-for: 6h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    metadata: {annotations: {moorage.dev/runs-for: 4h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ablation
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    metadata: {annotations: {moorage.dev/runs-for: 3h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: speech
  labels: {kueue.x-k8s.io/queue-name: gpus}
  annotations: {moorage.dev/arrives-after: 1h}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    metadata: {annotations: {moorage.dev/runs-for: 2h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
