# iocsync as a sidecar. Set the two images and the base URL, and make the secret:
#   kubectl create secret generic iocsync --from-file=api-key
# This needs Kubernetes 1.29 or later, which runs an init container with `restartPolicy: Always` as a sidecar.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: iocsync-state
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 2Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: siem
spec:
  # Only one daemon can use the state, so the old pod must end before the new one starts.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: siem }
  template:
    metadata:
      labels: { app: siem }
    spec:
      securityContext: { fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch }
      initContainers:
        - name: iocsync
          image: registry.example/iocsync:0.2.0
          restartPolicy: Always
          env:
            - { name: IOCSYNC_API__BASE_URL, value: "https://intel.example/api/public/v1" }
            - { name: IOCSYNC_API__KEY_FILE, value: /secrets/api-key }
            - { name: IOCSYNC_SOURCES__IOCS__TYPE, value: iocs }
            - { name: IOCSYNC_SINKS__SIEM__TYPE, value: syslog }
            - { name: IOCSYNC_SINKS__SIEM__ADDRESS, value: "tcp://127.0.0.1:5514" }
            - { name: IOCSYNC_SINKS__LOOKUP__TYPE, value: blocklist }
            - { name: IOCSYNC_SINKS__LOOKUP__FORMAT, value: csv }
            - { name: IOCSYNC_SINKS__LOOKUP__PATH, value: /out/indicators.csv }
            - { name: IOCSYNC_SERVER__LISTEN, value: "0.0.0.0:9470" }
            - { name: IOCSYNC_SERVER__COLLECTIONS, value: "{}" }
            - { name: IOCSYNC_LOG_FORMAT, value: json }
          ports:
            - { name: metrics, containerPort: 9470 }
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
            limits: { memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: state, mountPath: /var/lib/iocsync }
            - { name: out, mountPath: /out }
            - { name: key, mountPath: /secrets, readOnly: true }
      containers:
        - name: siem
          image: registry.example/siem:1.0
          volumeMounts:
            - { name: out, mountPath: /intel, readOnly: true }
      volumes:
        # The state outlives the pod, so a new pod keeps the allowances and does not send the live records again.
        - { name: state, persistentVolumeClaim: { claimName: iocsync-state } }
        - { name: out, emptyDir: {} }
        - { name: key, secret: { secretName: iocsync } }
