about: Admission gives pods their priority, requests and overhead, from objects that are listed after them.
until: 1s
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}}
  - {apiVersion: v1, kind: Pod, metadata: {name: plain}, spec: {containers: [{name: c, image: x}]}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: boxed, namespace: team}
    spec: {priorityClassName: high, runtimeClassName: kata, containers: [{name: c, image: x, resources: {limits: {cpu: "3"}}}]}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}
  - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: usual}, value: 5, globalDefault: true}
  - {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, handler: kata, overhead: {podFixed: {cpu: 750m}}}
  - {apiVersion: v1, kind: LimitRange, metadata: {name: floor}, spec: {limits: [{type: Container, defaultRequest: {cpu: 500m}}]}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: team}}
expect:
  - get('Pod', 'team/boxed', 'spec', 'priority') == 100 and get('Pod', 'plain', 'spec', 'priority') == 5
  - node('team/boxed') == 'a' and pending('plain')
  - get('Namespace', 'team', 'metadata', 'labels', 'kubernetes.io/metadata.name') == 'team'
  - len(items('Namespace')) == 1
