about: Of four pods three are ready, so a budget that allows half to be away has one disruption left.
until: 1m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      replicas: 4
      selector: {matchLabels: {app: web}}
      template: {metadata: {labels: {app: web, v: one}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1200m"}}}]}}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 50%, selector: {matchLabels: {app: web}}}}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web, namespace: other}, spec: {minAvailable: 1, selector: {}}}
expect:
  - "[get('PodDisruptionBudget', 'web', 'status', k) for k in ('expectedPods', 'currentHealthy', 'desiredHealthy', 'disruptionsAllowed')] == [4, 3, 2, 1]"
  - get('PodDisruptionBudget', 'other/web', 'status', 'currentHealthy') == 0
