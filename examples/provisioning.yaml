# Nodes that are bought all at once or not at all, and kept for the Job that asked.
#
#     moorage simulate examples/provisioning.yaml --until 10m
#
# `train` gets two new nodes. `too-big` would need three more, of at most four, so it gets none.
apiVersion: cluster.x-k8s.io/v1beta1
kind: MachineDeployment
metadata:
  name: gpu
  annotations:
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size: "0"
    cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size: "4"
    # The group has no node yet, so these say what one would have.
    capacity.cluster-autoscaler.kubernetes.io/cpu: "64"
    capacity.cluster-autoscaler.kubernetes.io/memory: 512Gi
    capacity.cluster-autoscaler.kubernetes.io/gpu-type: nvidia.com/gpu
    capacity.cluster-autoscaler.kubernetes.io/gpu-count: "8"
spec: {clusterName: main, replicas: 0}
---
apiVersion: v1
kind: PodTemplate
metadata: {name: worker}
template:
  spec:
    containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: train}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: worker}, count: 2}]
---
apiVersion: autoscaling.x-k8s.io/v1
kind: ProvisioningRequest
metadata: {name: too-big, annotations: {moorage.dev/arrives-after: 1m}}
spec:
  provisioningClassName: best-effort-atomic-scale-up.autoscaling.x-k8s.io
  podSets: [{podTemplateRef: {name: worker}, count: 3}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: train, annotations: {moorage.dev/arrives-after: 5m}}
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      annotations:
        # These let the pods into the room that the request holds.
        autoscaling.x-k8s.io/consume-provisioning-request: train
        autoscaling.x-k8s.io/provisioning-class-name: best-effort-atomic-scale-up.autoscaling.x-k8s.io
    spec:
      restartPolicy: Never
      containers: [{name: main, image: train, resources: {limits: {nvidia.com/gpu: "8"}}}]
