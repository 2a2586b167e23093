about: An immediate claim takes the smallest volume that fits. One that waits for a pod takes the scheduler's choice.
until: 1m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: a, labels: {rack: a}}, status: {allocatable: {cpu: "4", pods: "9"}}}
  - {apiVersion: v1, kind: Node, metadata: {name: b, labels: {rack: b}}, status: {allocatable: {cpu: "4", pods: "9"}}}
  - {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: local}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: large}
    spec:
      storageClassName: nfs
      accessModes: [ReadWriteOnce]
      capacity: {storage: 9Gi}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [a]}]}]}}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: small}
    spec:
      storageClassName: nfs
      accessModes: [ReadWriteOnce]
      capacity: {storage: 2Gi}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [b]}]}]}}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: local-a}
    spec:
      storageClassName: local
      accessModes: [ReadWriteOnce]
      capacity: {storage: 2Gi}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [a]}]}]}}
  - apiVersion: v1
    kind: PersistentVolume
    metadata: {name: local-b}
    spec:
      storageClassName: local
      accessModes: [ReadWriteOnce]
      capacity: {storage: 5Gi}
      nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: rack, operator: In, values: [b]}]}]}}
  - {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: shared}, spec: {storageClassName: nfs, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
  - apiVersion: v1
    kind: Pod
    metadata: {name: p}
    spec:
      containers: [{name: c, image: x, resources: {requests: {cpu: "1"}}}]
      volumes:
        - {name: shared, persistentVolumeClaim: {claimName: shared}}
        - {name: scratch, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
expect:
  - get('PersistentVolumeClaim', 'shared', 'spec', 'volumeName') == 'small'
  - get('PersistentVolumeClaim', 'p-scratch', 'spec', 'volumeName') == 'local-b'
  - node('p') == 'b'
