# Do not edit: `python -m chart.generate` writes this from src/moorage/job_kinds.
parents: [batch/Job, jobset.x-k8s.io/JobSet, trainer.kubeflow.org/TrainJob, kubeflow.org/PyTorchJob, kubeflow.org/XGBoostJob, kubeflow.org/PaddleJob, kubeflow.org/TFJob, kubeflow.org/JAXJob, kubeflow.org/MPIJob,
  ray.io/RayJob, ray.io/RayCluster, ray.io/RayService, leaderworkerset.x-k8s.io/LeaderWorkerSet, apps/StatefulSet, apps/Deployment, sparkoperator.k8s.io/SparkApplication, batch.volcano.sh/Job, workload.codeflare.dev/AppWrapper]
suspend:
- name: jobs
  patch: '[JSONPatch{op: "add", path: "/spec/suspend", value: true}]'
  rules:
  - apiGroups: [batch]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [jobs]
  when: {}
- name: jobsets
  patch: '[JSONPatch{op: "add", path: "/spec/suspend", value: true}]'
  rules:
  - apiGroups: [jobset.x-k8s.io]
    apiVersions: [v1alpha2]
    operations: [CREATE]
    resources: [jobsets]
  when: {}
- name: trainjobs
  patch: '[JSONPatch{op: "add", path: "/spec/suspend", value: true}]'
  rules:
  - apiGroups: [trainer.kubeflow.org]
    apiVersions: [v1alpha1]
    operations: [CREATE]
    resources: [trainjobs]
  when: {}
- name: pytorchjobs
  patch: 'has(object.spec.runPolicy) ? [JSONPatch{op: "add", path: "/spec/runPolicy/suspend", value: true}] : [JSONPatch{op: "add", path: "/spec/runPolicy", value: {"suspend": true}}]'
  rules:
  - apiGroups: [kubeflow.org]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [pytorchjobs]
  when: {}
- name: xgboostjobs
  patch: 'has(object.spec.runPolicy) ? [JSONPatch{op: "add", path: "/spec/runPolicy/suspend", value: true}] : [JSONPatch{op: "add", path: "/spec/runPolicy", value: {"suspend": true}}]'
  rules:
  - apiGroups: [kubeflow.org]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [xgboostjobs]
  when: {}
- name: paddlejobs
  patch: 'has(object.spec.runPolicy) ? [JSONPatch{op: "add", path: "/spec/runPolicy/suspend", value: true}] : [JSONPatch{op: "add", path: "/spec/runPolicy", value: {"suspend": true}}]'
  rules:
  - apiGroups: [kubeflow.org]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [paddlejobs]
  when: {}
- name: tfjobs
  patch: 'has(object.spec.runPolicy) ? [JSONPatch{op: "add", path: "/spec/runPolicy/suspend", value: true}] : [JSONPatch{op: "add", path: "/spec/runPolicy", value: {"suspend": true}}]'
  rules:
  - apiGroups: [kubeflow.org]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [tfjobs]
  when: {}
- name: jaxjobs
  patch: 'has(object.spec.runPolicy) ? [JSONPatch{op: "add", path: "/spec/runPolicy/suspend", value: true}] : [JSONPatch{op: "add", path: "/spec/runPolicy", value: {"suspend": true}}]'
  rules:
  - apiGroups: [kubeflow.org]
    apiVersions: [v1]
    operations: [CREATE]
    resources: [jaxjobs]
  when: {}
- name: mpijobs
  patch: 'has(object.spec.runPolicy) ? [JSONPatch{op: "add", path: "/spec/runPolicy/suspend", value: true}] : [JSONPatch{op: "add", path: "/spec/runPolicy", value: {"suspend": true}}]'
  rules:
  - apiGroups: [kubeflow.org]
    apiVersions: [v2beta1, v1]
    operations: [CREATE]
    resources: [mpijobs]
  when: {}
- name: rayjobs
  patch: '[JSONPatch{op: "add", path: "/spec/suspend", value: true}]'
  rules:
  - apiGroups: [ray.io]
    apiVersions: [v1, v1alpha1]
    operations: [CREATE]
    resources: [rayjobs]
  when: {has-own-cluster: 'object.spec.?clusterSelector.orValue({}) == {}', shuts-down: 'object.spec.?shutdownAfterJobFinishes.orValue(false) == true'}
- name: rayclusters
  patch: '[JSONPatch{op: "add", path: "/spec/suspend", value: true}]'
  rules:
  - apiGroups: [ray.io]
    apiVersions: [v1, v1alpha1]
    operations: [CREATE]
    resources: [rayclusters]
  when: {}
- name: rayservices
  patch: 'has(object.spec.rayClusterConfig) ? [JSONPatch{op: "add", path: "/spec/rayClusterConfig/suspend", value: true}] : [JSONPatch{op: "add", path: "/spec/rayClusterConfig", value: {"suspend": true}}]'
  rules:
  - apiGroups: [ray.io]
    apiVersions: [v1, v1alpha1]
    operations: [CREATE]
    resources: [rayservices]
  when: {}
- name: sparkapplications
  patch: '[JSONPatch{op: "add", path: "/spec/suspend", value: true}]'
  rules:
  - apiGroups: [sparkoperator.k8s.io]
    apiVersions: [v1beta2]
    operations: [CREATE]
    resources: [sparkapplications]
  when: {}
- name: appwrappers
  patch: '[JSONPatch{op: "add", path: "/spec/suspend", value: true}]'
  rules:
  - apiGroups: [workload.codeflare.dev]
    apiVersions: [v1beta2]
    operations: [CREATE]
    resources: [appwrappers]
  when: {}
