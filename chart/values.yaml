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

# Any of queueing, provisioning and descheduling, or all. Each adds its own permissions.
enable: []

# For provisioning, if Cluster API's objects are in another cluster: the name of a Secret
# with that cluster's kubeconfig under the key `value`.
managementKubeconfigSecret: ""

# Watch and compare, with one replica that may only read.
shadow: false

# A label selector for the nodes that this release schedules onto. All nodes if empty.
nodePool: ""

# Configuration files by name, as text or as YAML. A change restarts the replicas.
config: {}

# Give the Lease's requests the API server's leader-election priority level.
flowSchema: true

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
