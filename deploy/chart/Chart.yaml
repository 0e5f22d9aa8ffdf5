apiVersion: v2
name: towline
description: A towline hub, agent, edge or balancer, with the same objects as towline install
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
