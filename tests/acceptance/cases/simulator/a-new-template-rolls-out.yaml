about: A changed template replaces the pods step by step, and a lower count removes some.
until: 10m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 3
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web, v: one}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web, annotations: {moorage.dev/arrives-after: 1m}}
    spec:
      replicas: 2
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web, v: two}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1500m"}}}]}}
expect:
  - nodes('v=two') == ['a', 'a'] and not items('Pod', 'v=one')
