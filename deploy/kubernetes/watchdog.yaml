apiVersion: apps/v1
kind: Deployment
metadata:
  name: watchdog
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: watchdog}
  template:
    metadata:
      labels: {app: watchdog}
    spec:
      # It should outlive the node that takes a replica with it.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app: brain}
      automountServiceAccountToken: false
      # A Service named `brain` would otherwise set variables that begin with BRAIN_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: config
          configMap: {name: brain-config}
      containers:
        - name: watchdog
          args: [watchdog]
          image: manyhands-brain
          envFrom:
            - configMapRef: {name: brain-env}
            - secretRef: {name: brain-secrets}
          volumeMounts:
            - {name: config, mountPath: /etc/manyhands, readOnly: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 512Mi}
