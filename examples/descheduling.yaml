# Pods leave a tainted node, but only those that have somewhere to go.
#
#     moorage simulate examples/descheduling.yaml --until 15m
#
# `new` has room for one of the two `web` pods. That one moves, and the other keeps running.
apiVersion: v1
kind: Node
metadata: {name: old}
status: {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: main, image: web, resources: {requests: {cpu: "3"}}}]
---
apiVersion: v1
kind: Node
metadata: {name: new, annotations: {moorage.dev/arrives-after: 1m}}
status: {allocatable: {cpu: "4", memory: 32Gi, pods: "110"}}
---
# A later object of the same name is an update.
apiVersion: v1
kind: Node
metadata: {name: old, annotations: {moorage.dev/arrives-after: 5m}}
spec: {taints: [{key: retiring, effect: NoSchedule}]}
---
# Configuration may stand among the objects.
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: main
    plugins: {deschedule: {enabled: [RemovePodsViolatingNodeTaints]}}
    pluginConfig: [{name: RemovePodsViolatingNodeTaints}]
