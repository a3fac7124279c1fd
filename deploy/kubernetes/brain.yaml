apiVersion: apps/v1
kind: Deployment
metadata:
  name: brain
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: brain}
  template:
    metadata:
      labels: {app: brain}
    spec:
      # A little longer than `drain` in brain.toml.
      terminationGracePeriodSeconds: 660
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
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
        - name: brain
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
          ports:
            - {name: http, containerPort: 7700}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          # It listens only once the migrations have run.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          # This does not ask the database, whose outage no restart would mend.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 6
          # An idle replica ends at once on SIGTERM, so the Service must forget it first.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"]
---
apiVersion: v1
kind: Service
metadata:
  name: brain
spec:
  selector: {app: brain}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: brain
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: brain}
