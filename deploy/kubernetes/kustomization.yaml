# Set the image, the host here and in ingress.yaml, and secrets.env. Then: kubectl apply -k deploy/kubernetes
# Postgres is yours to bring: a managed one, or an operator's, with a synchronous standby.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: manyhands
resources: [namespace.yaml, brain.yaml, watchdog.yaml, ingress.yaml]
images:
  - name: manyhands-brain
    newName: registry.example.com/manyhands-brain
    newTag: 0.1.0
configMapGenerator:
  - name: brain-env
    literals:
      - BRAIN_PUBLIC_URL=https://brain.example.com
      - BRAIN_CONFIG=/etc/manyhands/brain.toml
  - name: brain-config
    files: [brain.toml]
secretGenerator:
  - name: brain-secrets
    envs: [secrets.env]
