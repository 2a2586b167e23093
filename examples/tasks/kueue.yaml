# What a cluster with Kueue may have beside its queues.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady: {timeout: 30m, recoveryTimeout: 30m}
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: nightly, namespace: vision, labels: {kueue.x-k8s.io/queue-name: gpus}}
spec: {entrypoint: main}
