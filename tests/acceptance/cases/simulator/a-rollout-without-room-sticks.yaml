about: A rolling update keeps the old pods while the new one has no room.
until: 10m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 2
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web, v: one}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "2"}}}]}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, annotations: {moorage.dev/arrives-after: 1m}}
    spec:
      replicas: 2
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web, v: two}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}}
expect:
  - bound('v=one') == 2
  - len(items('Pod', 'v=two')) == 1 and bound('v=two') == 0
