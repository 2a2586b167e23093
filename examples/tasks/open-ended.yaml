# A job that wants every node, and has no time limit.
apiVersion: batch/v1
kind: Job
metadata:
  name: open-ended
  namespace: vision
  labels: {kueue.x-k8s.io/queue-name: gpus}
spec:
  suspend: true
  parallelism: 4
  completions: 4
  template:
    metadata: {annotations: {moorage.dev/runs-for: 12h}}
    spec:
      schedulerName: moorage
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
