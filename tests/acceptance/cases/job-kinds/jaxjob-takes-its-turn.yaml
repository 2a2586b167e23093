about: >-
  Each JAXJob needs 3 of 4 CPUs. The second starts when the first has succeeded, and the third waits.
until: 3m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: n1, labels: {kubernetes.io/hostname: n1}}, spec: {}, status: {allocatable: {
          cpu: '32', memory: 16Gi, pods: '110'}, capacity: {cpu: '32', memory: 16Gi, pods: '110'}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: std}, spec: {}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: ram}, spec: {}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: team}, spec: {namespaceSelector: {}, resourceGroups: [
          {coveredResources: [cpu], flavors: [{name: std, resources: [{name: cpu, nominalQuota: 4}]}]}, {coveredResources: [
              memory], flavors: [{name: ram, resources: [{name: memory, nominalQuota: 64Gi}]}]}], preemption: {withinClusterQueue: LowerPriority}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: team, namespace: default}, spec: {clusterQueue: team}}
  - {apiVersion: kubeflow.org/v1, kind: JAXJob, metadata: {name: first, labels: {kueue.x-k8s.io/queue-name: team}},
      spec: {jaxReplicaSpecs: {Worker: {replicas: 3, template: {metadata: {labels: {app: first}, annotations: {moorage.dev/runs-for: 1m}},
              spec: {containers: [{name: jax, image: x, resources: {requests: {cpu: '1'}}}]}}}}}}
  - {apiVersion: kubeflow.org/v1, kind: JAXJob, metadata: {name: second, labels: {kueue.x-k8s.io/queue-name: team},
        annotations: {moorage.dev/arrives-after: 10s}}, spec: {jaxReplicaSpecs: {Worker: {replicas: 3, template: {metadata: {
                labels: {app: second}}, spec: {containers: [{name: jax, image: x, resources: {requests: {cpu: '1'}}}]}}}}}}
  - {apiVersion: kubeflow.org/v1, kind: JAXJob, metadata: {name: third, labels: {kueue.x-k8s.io/queue-name: team}, annotations: {
          moorage.dev/arrives-after: 20s}}, spec: {jaxReplicaSpecs: {Worker: {replicas: 3, template: {metadata: {labels: {
                  app: third}}, spec: {containers: [{name: jax, image: x, resources: {requests: {cpu: '1'}}}]}}}}}}
expect:
  - >-
    reason('Workload', workload('first'), 'Finished') == 'Succeeded'
  - >-
    [(s['name'], s['count']) for s in get('Workload', workload('second'), 'spec', 'podSets')] == [('worker', 3)]
  - >-
    bound('app=second') == 3 and bound('app=third') == 0
  - >-
    all(p['status']['startTime'] >= '2030-01-01T00:01:00Z' for p in items('Pod', 'app=second'))
  - >-
    len(items('Workload')) == 3
  - >-
    qty(get('ClusterQueue', 'team', 'status', 'flavorsUsage', 0, 'resources', 0, 'total')) == 3
