# A moment at which three of the four nodes are taken, and two jobs wait.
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
  name: transcribe
  namespace: speech
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    metadata: {annotations: {moorage.dev/runs-for: 2h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  suspend: true
  parallelism: 2
  completions: 2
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
  name: tune
  namespace: speech
  labels: {kueue.x-k8s.io/queue-name: gpu}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    metadata: {annotations: {moorage.dev/runs-for: 1h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
