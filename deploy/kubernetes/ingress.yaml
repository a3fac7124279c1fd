# The controller must pass websockets on, take bodies of 5 MiB and leave a silent connection open for 30 seconds.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: brain
spec:
  tls:
    - hosts: [brain.example.com]
      secretName: brain-tls
  rules:
    - host: brain.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: brain
                port: {name: http}
