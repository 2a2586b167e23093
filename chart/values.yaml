image:
  # Required: where you pushed the image that the Dockerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# One leads and the rest stand by.
replicas: 2

# Pods with one of these in spec.schedulerName are moorage's to place.
schedulerNames: [moorage]

# Any of queueing, provisioning, descheduling and guards, or all. Each adds its own permissions.
enable: []

# For provisioning, if Cluster API's objects are in another cluster: the name of a Secret
# with that cluster's kubeconfig under the key `value`.
managementKubeconfigSecret: ""

# Watch and compare, with one replica that may only read.
shadow: false

# A label selector for the nodes that this release schedules onto. All nodes if empty.
nodePool: ""

# Promise a start to what has waited this long, such as 4h. Off if empty.
protectAfter: ""

# Configuration files by name, as text or as YAML. A change restarts the replicas.
config: {}

# With queueing, requeue a job whose pods do not all start, or do not all come back, in this time.
# These are current Kueue's defaults. Not used if it is null, or if `config` has a Configuration.
waitForPodsReady:
  timeout: 30m
  recoveryTimeout: 30m

# For the namespaces labelled moorage.dev/scheduler=<the first of schedulerNames>. The first two need
# MutatingAdmissionPolicy: Kubernetes 1.36, or 1.34 with its feature gate and v1beta1 turned on.
admissionPolicies:
  # Give new pods that name no scheduler to moorage.
  setSchedulerName: false
  # Create jobs that name a queue suspended.
  suspendJobs: false
  # Refuse new pods that name another scheduler.
  requireSchedulerName: false

# Give the Lease's requests the API server's leader-election priority level.
flowSchema: true

# A ConfigMap with a Grafana dashboard of queues and GPUs, labelled for Grafana's sidecar.
dashboard:
  enabled: false
  # The release's if empty.
  namespace: ""

# More flags for `moorage run`.
extraArgs: []

# Serves /healthz, /readyz and /metrics.
port: 10280

# The rest is about moorage's own pods.
resources:
  requests:
    cpu: 500m
    memory: 512Mi
priorityClassName: ""
nodeSelector: {}
tolerations: []
# If empty, the replicas prefer different nodes.
affinity: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
