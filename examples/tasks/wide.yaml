# `wide` needs all four nodes. While it waits for `first`, two small jobs arrive.
apiVersion: batch/v1
kind: Job
metadata:
  name: first
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus, kueue.x-k8s.io/max-exec-time-seconds: "10800"}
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
---
apiVersion: batch/v1
kind: Job
metadata:
  name: wide
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus, kueue.x-k8s.io/max-exec-time-seconds: "7200"}
  annotations: {moorage.dev/arrives-after: 10m}
spec:
  suspend: true
  parallelism: 4
  completions: 4
  template:
    metadata: {annotations: {moorage.dev/runs-for: 1h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: short
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus, kueue.x-k8s.io/max-exec-time-seconds: "3600"}
  annotations: {moorage.dev/arrives-after: 1h}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    metadata: {annotations: {moorage.dev/runs-for: 30m}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: long
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus, kueue.x-k8s.io/max-exec-time-seconds: "28800"}
  annotations: {moorage.dev/arrives-after: 1h10m}
spec:
  suspend: true
  parallelism: 1
  completions: 1
  template:
    metadata: {annotations: {moorage.dev/runs-for: 7h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
