about: A DaemonSet has one pod on each node that it selects and tolerates, cordoned or new. A listed pod counts.
until: 2m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a, labels: {os: linux}}, status: &room {allocatable: {cpu: "4", pods: "9"}}}
  - {apiVersion: v1, kind: Node, metadata: {name: cordoned, labels: {os: linux}}, spec: {unschedulable: true}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: tainted, labels: {os: linux}}, spec: {taints: [{key: k, effect: NoSchedule}]}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: windows}, status: *room}
  - {apiVersion: v1, kind: Node, metadata: {name: new, labels: {os: linux}, annotations: {moorage.dev/arrives-after: 1m}}, status: *room}
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: logs}
    spec:
      selector: {matchLabels: {app: logs}}
      template: {metadata: {labels: {app: logs}}, spec: {nodeSelector: {os: linux}, containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: logs-a, labels: {app: logs}, ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: logs, uid: ds, controller: true}]}
    spec: {nodeName: a, containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]}
expect:
  - nodes('app=logs') == ['a', 'cordoned', 'new'] and len(items('Pod')) == 3
  - get('DaemonSet', 'logs', 'metadata', 'uid') == 'ds'
