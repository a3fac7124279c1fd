apiVersion: v1
kind: Namespace
metadata:
  name: manyhands
  labels:
    pod-security.kubernetes.io/enforce: restricted
