about: A later object of the same name is an update. It keeps the UID, a pod's node and an unstated status.
until: 2m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a, uid: one, labels: {old: x}}, spec: {unschedulable: true}, status: {allocatable: {cpu: "4", pods: "9"}}}
  - {apiVersion: v1, kind: Node, metadata: {name: a, labels: {new: x}, annotations: {moorage.dev/arrives-after: 30s}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: p, labels: {v: two}, annotations: {moorage.dev/arrives-after: 1m}}
    spec: {containers: [{name: c, image: x, resources: {limits: {cpu: "2"}}}]}
expect:
  - "get('Node', 'a', 'metadata', 'labels') == {'new': 'x'} and get('Node', 'a', 'metadata', 'uid') == 'one'"
  - not get('Node', 'a', 'spec', 'unschedulable')
  - nodes('v=two') == ['a'] and get('Pod', 'p', 'status', 'phase') == 'Running'
  - qty(get('Pod', 'p', 'spec', 'containers', 0, 'resources', 'requests', 'cpu')) == 2
