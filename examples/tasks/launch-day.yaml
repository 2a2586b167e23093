# A job that wants every node and is bound to end before 09:00, and the booking's owner.
apiVersion: batch/v1
kind: Job
metadata:
  name: short
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus, kueue.x-k8s.io/max-exec-time-seconds: "21600"}
  annotations: {moorage.dev/arrives-after: 1m}
spec:
  suspend: true
  parallelism: 4
  completions: 4
  template:
    metadata: {annotations: {moorage.dev/runs-for: 5h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: launch
  namespace: speech
  labels: {kueue.x-k8s.io/queue-name: gpus}
  annotations: {moorage.dev/arrives-after: 9h}
spec:
  suspend: true
  parallelism: 2
  completions: 2
  template:
    metadata: {labels: {run: launch}, annotations: {moorage.dev/runs-for: 3h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
