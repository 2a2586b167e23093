about: A Deployment that is listed before a pod gets the room first.
until: 1m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 2
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "2"}}}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: after}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "2"}}}]}}
expect:
  - nodes('app=web') == ['a', 'a'] and pending('after')
  - get('Deployment', 'web', 'status', 'readyReplicas') == 2
