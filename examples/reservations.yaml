# Room that is kept for a service, whoever comes first.
#
#     moorage simulate examples/reservations.yaml
#
# `batch` stays pending, though the node is idle when it comes. `api` starts at 10m with no wait.
apiVersion: v1
kind: Node
metadata: {name: node-1}
status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Reservation
metadata: {name: for-api}
spec:
  # Only these pods may take it.
  owners: [{labelSelector: {matchLabels: {app: api}}}]
  # It is placed like a pod of this template.
  template:
    spec:
      containers: [{name: main, image: api, resources: {requests: {cpu: "6"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: batch, annotations: {moorage.dev/arrives-after: 1m}}
spec:
  containers: [{name: main, image: batch, resources: {requests: {cpu: "4"}}}]
---
apiVersion: v1
kind: Pod
metadata: {name: api, labels: {app: api}, annotations: {moorage.dev/arrives-after: 10m}}
spec:
  containers: [{name: main, image: api, resources: {requests: {cpu: "6"}}}]
