# Two Volcano Queues, and a job in one of them, as Volcano has them.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: vision}
spec:
  deserved: {nvidia.com/gpu: 16}
  capability: {nvidia.com/gpu: 24}
  priority: 10
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: speech}
spec:
  deserved: {nvidia.com/gpu: 16}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: train}
spec:
  schedulerName: volcano
  queue: vision
  minAvailable: 3
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
