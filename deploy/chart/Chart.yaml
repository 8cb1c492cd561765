apiVersion: v2
name: kdumgr
description: Runs network functions, packaged as Helm charts, on many Kubernetes clusters
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
