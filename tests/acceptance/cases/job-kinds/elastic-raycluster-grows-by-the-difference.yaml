about: >-
  An elastic RayCluster grows from 3 to 5 CPUs in a queue of 5, and its first pods never stop.
until: 3m
objects:
  - {apiVersion: v1, kind: Node, metadata: {name: n1, labels: {kubernetes.io/hostname: n1}}, spec: {}, status: {allocatable: {
          cpu: '32', memory: 16Gi, pods: '110'}, capacity: {cpu: '32', memory: 16Gi, pods: '110'}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: std}, spec: {}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: ram}, spec: {}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: team}, spec: {namespaceSelector: {}, resourceGroups: [
          {coveredResources: [cpu], flavors: [{name: std, resources: [{name: cpu, nominalQuota: 5}]}]}, {coveredResources: [
              memory], flavors: [{name: ram, resources: [{name: memory, nominalQuota: 64Gi}]}]}], preemption: {withinClusterQueue: LowerPriority}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: team, namespace: default}, spec: {clusterQueue: team}}
  - {apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: grow, labels: {kueue.x-k8s.io/queue-name: team}, annotations: {
          kueue.x-k8s.io/elastic-job: 'true'}}, spec: {headGroupSpec: {rayStartParams: {}, template: {metadata: {labels: {
                app: grow}}, spec: {containers: [{name: main, image: x, resources: {requests: {cpu: '1'}}}]}}}, workerGroupSpecs: [
          {groupName: work, replicas: 2, rayStartParams: {}, template: {metadata: {labels: {app: grow}}, spec: {containers: [
                  {name: main, image: x, resources: {requests: {cpu: '1'}}}]}}}]}}
  - {apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: grow, labels: {kueue.x-k8s.io/queue-name: team}, annotations: {
          kueue.x-k8s.io/elastic-job: 'true', moorage.dev/arrives-after: 1m}}, spec: {headGroupSpec: {rayStartParams: {},
          template: {metadata: {labels: {app: grow}}, spec: {containers: [{name: main, image: x, resources: {requests: {
                      cpu: '1'}}}]}}}, workerGroupSpecs: [{groupName: work, replicas: 4, rayStartParams: {}, template: {
              metadata: {labels: {app: grow}}, spec: {containers: [{name: main, image: x, resources: {requests: {cpu: '1'}}}]}}}]}}
expect:
  - >-
    bound('app=grow') == 5
  - >-
    sum(p['status']['startTime'] < '2030-01-01T00:01:00Z' for p in items('Pod')) == 3
  - >-
    sorted(reason('Workload', w['metadata']['name'], 'Finished') or '' for w in items('Workload')) == ['', 'WorkloadSliceReplaced']
  - >-
    qty(get('ClusterQueue', 'team', 'status', 'flavorsUsage', 0, 'resources', 0, 'total')) == 5
