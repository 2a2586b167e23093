about: Each pod gets its own claim of the default class, which is provisioned in the zone of the chosen node.
until: 1m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a, labels: {topology.kubernetes.io/zone: east}}, status: {allocatable: {cpu: "4", pods: "9"}}}
  - apiVersion: storage.k8s.io/v1
    kind: StorageClass
    metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
    provisioner: disk.example.com
    volumeBindingMode: WaitForFirstConsumer
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata: {name: db}
    spec:
      replicas: 3
      selector: {matchLabels: {app: db}}
      template: {metadata: {labels: {app: db}}, spec: {containers: [{name: c, image: x, resources: {requests: {cpu: "2"}}}]}}
      volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
expect:
  - node('db-0') == node('db-1') == 'a' and pending('db-2')
  - get('PersistentVolumeClaim', 'data-db-1', 'status', 'phase') == 'Bound'
  - not get('PersistentVolumeClaim', 'data-db-2', 'spec', 'volumeName')
  - len(items('PersistentVolume')) == 2 and 'east' in json.dumps(items('PersistentVolume')[0]['spec']['nodeAffinity'])
