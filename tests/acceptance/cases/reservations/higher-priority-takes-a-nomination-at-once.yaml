about: A Reservation that may evict nobody takes a lesser pod's nomination while the victim is still leaving.
until: 20s
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a}, status: {allocatable: {cpu: "4", memory: 8Gi, pods: "110"}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: victim}
    spec: {nodeName: a, containers: [{name: c, image: x, resources: {requests: {cpu: "4"}}}]}
  - apiVersion: v1
    kind: Pod
    metadata: {name: lesser}
    spec: {priority: 5, containers: [{name: c, image: x, resources: {requests: {cpu: "4"}}}]}
  - apiVersion: scheduling.koordinator.sh/v1alpha1
    kind: Reservation
    metadata: {name: urgent, annotations: {moorage.dev/arrives-after: 10s}}
    spec:
      owners: [{labelSelector: {matchLabels: {app: web}}}]
      template:
        spec: {priority: 9, containers: [{name: c, image: x, resources: {requests: {cpu: "4"}}}]}
expect:
  - get('Pod', 'victim', 'metadata', 'deletionTimestamp')
  - get('Reservation', 'urgent', 'metadata', 'annotations', 'moorage.dev/nominated-node-v1') == 'a'
  - not get('Pod', 'lesser', 'status', 'nominatedNodeName')
  - len(events('Preempted')) == 1
