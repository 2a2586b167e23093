apiVersion: v2
name: moorage
description: A Kubernetes scheduler for shared batch and GPU clusters
type: application
version: 0.1.0
appVersion: 0.1.0
