# Do not edit: `python -m chart.generate` writes this from src/moorage/kube/rbac.py.
always:
- apiGroups:
  - ''
  resources:
  - pods/binding
  verbs:
  - create
- apiGroups:
  - ''
  resources:
  - pods
  verbs:
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - persistentvolumeclaims
  - persistentvolumes
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - limitranges
  - namespaces
  - nodes
  - replicationcontrollers
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods/status
  verbs:
  - patch
- apiGroups:
  - ''
  resources:
  - pods/finalizers
  verbs:
  - update
- apiGroups:
  - apps
  resources:
  - daemonsets
  - replicasets
  - statefulsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - clusters
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - kai.scheduler
  resources:
  - topologies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - topologies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - devicetaintrules
  - resourceclaimtemplates
  - resourceslices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims/binding
  - resourceclaims/status
  verbs:
  - patch
- apiGroups:
  - scheduling.godel.kubewharf.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.godel.kubewharf.io
  resources:
  - podgroups/status
  verbs:
  - patch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  - workloads
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - podgroups/status
  verbs:
  - patch
- apiGroups:
  - scheduling.koordinator.sh
  resources:
  - reservations
  verbs:
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.koordinator.sh
  resources:
  - clusternetworktopologies
  - devices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.koordinator.sh
  resources:
  - reservations/status
  verbs:
  - patch
- apiGroups:
  - scheduling.sigs.k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - queues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups/status
  verbs:
  - patch
- apiGroups:
  - storage.k8s.io
  resources:
  - csidrivers
  - csinodes
  - csistoragecapacities
  - storageclasses
  - volumeattachments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - topology.volcano.sh
  resources:
  - hypernodes
  verbs:
  - get
  - list
  - watch
lease:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - get
  - update
optional:
  descheduling:
  - apiGroups:
    - ''
    resources:
    - pods/eviction
    verbs:
    - create
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - delete
  - apiGroups:
    - apiextensions.k8s.io
    resources:
    - customresourcedefinitions
    verbs:
    - get
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - metrics.k8s.io
    resources:
    - nodes
    - pods
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - scheduling.koordinator.sh
    resources:
    - podmigrationjobs
    verbs:
    - create
    - delete
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - scheduling.koordinator.sh
    resources:
    - reservations
    verbs:
    - create
    - delete
    - patch
  - apiGroups:
    - scheduling.koordinator.sh
    resources:
    - podmigrationjobs/status
    verbs:
    - patch
  - apiGroups:
    - slo.koordinator.sh
    resources:
    - nodemetrics
    verbs:
    - get
    - list
    - watch
  guards:
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - patch
  provisioning:
  - apiGroups:
    - ''
    resources:
    - pods/eviction
    verbs:
    - create
  - apiGroups:
    - ''
    resources:
    - podtemplates
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ''
    resourceNames:
    - cluster-autoscaler-priority-expander
    resources:
    - configmaps
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - nodes
    verbs:
    - patch
  - apiGroups:
    - apiextensions.k8s.io
    resources:
    - customresourcedefinitions
    verbs:
    - get
  - apiGroups:
    - apps
    resources:
    - daemonsets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - autoscaling.x-k8s.io
    resources:
    - provisioningrequests
    verbs:
    - delete
    - get
    - list
    - watch
  - apiGroups:
    - autoscaling.x-k8s.io
    resources:
    - provisioningrequests/status
    verbs:
    - patch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machines
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machinedeployments
    - machinepools
    - machinesets
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - cluster.x-k8s.io
    resources:
    - machinedeployments/scale
    - machinepools/scale
    verbs:
    - patch
  - apiGroups:
    - infrastructure.cluster.x-k8s.io
    resources:
    - '*'
    verbs:
    - get
  - apiGroups:
    - karpenter.sh
    resources:
    - nodeclaims
    verbs:
    - create
    - delete
    - get
    - list
    - watch
  - apiGroups:
    - karpenter.sh
    resources:
    - nodepools
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - scheduling.koordinator.sh
    resources:
    - reservations
    verbs:
    - create
  queueing:
  - apiGroups:
    - ''
    resources:
    - podtemplates
    verbs:
    - create
    - delete
    - get
    - list
    - watch
  - apiGroups:
    - ''
    resources:
    - pods
    verbs:
    - delete
    - patch
  - apiGroups:
    - admissionregistration.k8s.io
    resources:
    - mutatingwebhookconfigurations
    - validatingwebhookconfigurations
    verbs:
    - list
  - apiGroups:
    - apiextensions.k8s.io
    resources:
    - customresourcedefinitions
    verbs:
    - get
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - autoscaling.x-k8s.io
    resources:
    - provisioningrequests
    verbs:
    - create
    - delete
    - get
    - list
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - batch
    resources:
    - jobs/status
    verbs:
    - patch
  - apiGroups:
    - batch.volcano.sh
    resources:
    - jobs
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - jobset.x-k8s.io
    resources:
    - jobsets
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - kubeflow.org
    resources:
    - jaxjobs
    - mpijobs
    - paddlejobs
    - pytorchjobs
    - tfjobs
    - xgboostjobs
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - workloads
    verbs:
    - create
    - delete
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - admissionchecks
    - clusterqueues
    - resourceflavors
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - cohorts
    - localqueues
    - provisioningrequestconfigs
    - workloadpriorityclasses
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - kueue.x-k8s.io
    resources:
    - admissionchecks/status
    - clusterqueues/status
    - cohorts/status
    - localqueues/status
    - workloads/status
    verbs:
    - patch
  - apiGroups:
    - leaderworkerset.x-k8s.io
    resources:
    - leaderworkersets
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - ray.io
    resources:
    - rayclusters
    - rayjobs
    - rayservices
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - sparkoperator.k8s.io
    resources:
    - sparkapplications
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - trainer.kubeflow.org
    resources:
    - trainjobs
    verbs:
    - get
    - list
    - patch
    - watch
  - apiGroups:
    - trainer.kubeflow.org
    resources:
    - clustertrainingruntimes
    - trainingruntimes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - workload.codeflare.dev
    resources:
    - appwrappers
    verbs:
    - get
    - list
    - patch
    - watch
shadow:
- apiGroups:
  - ''
  resources:
  - limitranges
  - namespaces
  - nodes
  - persistentvolumeclaims
  - persistentvolumes
  - pods
  - podtemplates
  - replicationcontrollers
  - services
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ''
  resourceNames:
  - cluster-autoscaler-priority-expander
  resources:
  - configmaps
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - daemonsets
  - deployments
  - replicasets
  - statefulsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - autoscaling.x-k8s.io
  resources:
  - provisioningrequests
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - batch.volcano.sh
  resources:
  - jobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - cluster.x-k8s.io
  resources:
  - clusters
  - machinedeployments
  - machinepools
  - machines
  - machinesets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - jobset.x-k8s.io
  resources:
  - jobsets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kai.scheduler
  resources:
  - topologies
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - karpenter.sh
  resources:
  - nodeclaims
  - nodepools
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - admissionchecks
  - clusterqueues
  - cohorts
  - localqueues
  - provisioningrequestconfigs
  - resourceflavors
  - topologies
  - workloadpriorityclasses
  - workloads
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - leaderworkerset.x-k8s.io
  resources:
  - leaderworkersets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - metrics.k8s.io
  resources:
  - nodes
  - pods
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - node.k8s.io
  resources:
  - runtimeclasses
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ray.io
  resources:
  - rayclusters
  - rayjobs
  - rayservices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - deviceclasses
  - devicetaintrules
  - resourceclaims
  - resourceclaimtemplates
  - resourceslices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.godel.kubewharf.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.k8s.io
  resources:
  - podgroups
  - priorityclasses
  - workloads
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.koordinator.sh
  resources:
  - clusternetworktopologies
  - devices
  - podmigrationjobs
  - reservations
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.sigs.k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  - queues
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - slo.koordinator.sh
  resources:
  - nodemetrics
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - sparkoperator.k8s.io
  resources:
  - sparkapplications
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - storage.k8s.io
  resources:
  - csidrivers
  - csinodes
  - csistoragecapacities
  - storageclasses
  - volumeattachments
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - topology.volcano.sh
  resources:
  - hypernodes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - clustertrainingruntimes
  - trainingruntimes
  - trainjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - workload.codeflare.dev
  resources:
  - appwrappers
  verbs:
  - get
  - list
  - watch
