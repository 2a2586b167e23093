# Four GPUs that a DRA driver publishes. A Reservation keeps two for `serve`, which comes later.
# `batch` takes the other two, and `urgent` preempts it for them.
#
#   moorage simulate examples/devices.yaml --until 10m
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: "32", memory: 256Gi, pods: "110"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-1}
spec:
  driver: gpu.example.com
  nodeName: gpu-1
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: gpu-0, capacity: {memory: {value: 80Gi}}}
    - {name: gpu-1, capacity: {memory: {value: 80Gi}}}
    - {name: gpu-2, capacity: {memory: {value: 80Gi}}}
    - {name: gpu-3, capacity: {memory: {value: 80Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec:
  selectors: [{cel: {expression: "device.driver == 'gpu.example.com'"}}]
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: two-large}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu
            count: 2
            selectors:
              - cel:
                  expression: device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('40Gi'))
---
apiVersion: scheduling.koordinator.sh/v1alpha1
kind: Reservation
metadata: {name: for-serving}
spec:
  owners: [{labelSelector: {matchLabels: {app: serve}}}]
  template:
    spec:
      resourceClaims: [{name: gpu, resourceClaimTemplateName: two-large}]
      containers: [{name: main, image: app, resources: {requests: {cpu: "1"}, claims: [{name: gpu}]}}]
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata: {name: high}
value: 100
---
apiVersion: v1
kind: Pod
metadata: {name: batch}
spec:
  resourceClaims: [{name: gpu, resourceClaimTemplateName: two-large}]
  containers: [{name: main, image: app, resources: {requests: {cpu: "1"}, claims: [{name: gpu}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: urgent, annotations: {moorage.dev/arrives-after: 2m}}
spec:
  priorityClassName: high
  resourceClaims: [{name: gpu, resourceClaimTemplateName: two-large}]
  containers: [{name: main, image: app, resources: {requests: {cpu: "1"}, claims: [{name: gpu}]}}]
---
apiVersion: v1
kind: Pod
metadata: {name: serve, labels: {app: serve}, annotations: {moorage.dev/arrives-after: 5m}}
spec:
  resourceClaims: [{name: gpu, resourceClaimTemplateName: two-large}]
  containers: [{name: main, image: app, resources: {requests: {cpu: "1"}, claims: [{name: gpu}]}}]
