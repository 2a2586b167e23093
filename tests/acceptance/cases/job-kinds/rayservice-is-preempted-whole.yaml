about: >-
  A RayService of 3 CPUs preempts another in a queue of 4, which is suspended and loses all its pods.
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
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: high}, value: 100}
  - {apiVersion: ray.io/v1, kind: RayService, metadata: {name: low, labels: {kueue.x-k8s.io/queue-name: team}}, spec: {
        rayClusterConfig: {headGroupSpec: {rayStartParams: {}, template: {metadata: {labels: {app: low}}, spec: {containers: [
                  {name: main, image: x, resources: {requests: {cpu: '1'}}}]}}}, workerGroupSpecs: [{groupName: work,
              replicas: 2, rayStartParams: {}, template: {metadata: {labels: {app: low}}, spec: {containers: [{name: main,
                      image: x, resources: {requests: {cpu: '1'}}}]}}}]}}}
  - {apiVersion: ray.io/v1, kind: RayService, metadata: {name: urgent, labels: {kueue.x-k8s.io/queue-name: team, kueue.x-k8s.io/priority-class: high},
        annotations: {moorage.dev/arrives-after: 1m}}, spec: {rayClusterConfig: {headGroupSpec: {rayStartParams: {},
            template: {metadata: {labels: {app: urgent}}, spec: {containers: [{name: main, image: x, resources: {requests: {
                        cpu: '1'}}}]}}}, workerGroupSpecs: [{groupName: work, replicas: 2, rayStartParams: {}, template: {
                metadata: {labels: {app: urgent}}, spec: {containers: [{name: main, image: x, resources: {requests: {
                          cpu: '1'}}}]}}}]}}}
expect:
  - >-
    [(s['name'], s['count']) for s in get('Workload', workload('low'), 'spec', 'podSets')] == [('head', 1), ('work', 2)]
  - >-
    reason('Workload', workload('low'), 'Preempted') == 'InClusterQueue'
  - >-
    get('RayService', 'low', 'spec', 'rayClusterConfig', 'suspend') is True and not items('Pod', 'app=low')
  - >-
    bound('app=urgent') == 3 and len(items('Workload')) == 2
  - >-
    qty(get('ClusterQueue', 'team', 'status', 'flavorsUsage', 0, 'resources', 0, 'total')) == 3
