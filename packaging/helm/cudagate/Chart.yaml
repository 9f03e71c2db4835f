apiVersion: v2
name: cudagate
description: Keeps GPU pods on the nodes that can run their images, and repairs or refuses them there
type: application
version: 0.1.0
appVersion: 0.1.0
# Scheduling gates, a webhook's match conditions and admission policies are all stable from 1.30.
kubeVersion: ">=1.30.0-0"
