# A change: what has waited for half an hour is promised a start.
apiVersion: moorage.dev/v1alpha1
kind: PlanningConfiguration
protectAfter: 30m
