# Half an hour in a small GPU cluster.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status: {allocatable: {cpu: "32", memory: 128Gi, pods: "110"}}
