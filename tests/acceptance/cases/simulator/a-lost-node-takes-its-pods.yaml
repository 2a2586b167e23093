about: The pods of a deleted node go with it. Those with a controller are made again elsewhere.
until: 2m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - {apiVersion: v1, kind: Node, metadata: {name: b, annotations: {moorage.dev/deleted-after: 1m}}, status: {allocatable: {cpu: "4", pods: "9"}}}
  - {apiVersion: v1, kind: Node, metadata: {name: sick}, status: {allocatable: {cpu: "64", pods: "9"}, conditions: [{type: Ready, status: "False"}]}}
  - {apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {nodeName: b, containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: web-0, labels: {app: web}, ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: x, controller: true}]}
    spec: {nodeName: b, containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}
expect:
  - len(items('Pod')) == 1 and nodes('app=web') == ['a'] and not exists('Pod', 'web-0')
