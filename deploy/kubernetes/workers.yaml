# Needs a secret named weft-key and an image: see docs/guides/service.md.
apiVersion: v1
kind: Service
metadata:
  name: weft-workers
spec:
  clusterIP: None
  # Workers find each other by this name while they start.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weft-worker
  ports:
    - { name: weft, port: 7420, protocol: UDP }
    - { name: http, port: 7421 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: weft-worker
spec:
  serviceName: weft-workers
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: weft-worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft-worker
    spec:
      terminationGracePeriodSeconds: 75
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: weft-worker
      containers:
        - name: worker
          image: weft
          # The image is your own build, and is never pulled under this bare name.
          imagePullPolicy: Never
          env:
            - { name: WEFT_KEY_FILE, value: /run/secrets/weft/cluster.key }
            - { name: WEFT_JOIN, value: weft-workers }
            - { name: WEFT_MDNS, value: "false" }
            - { name: WEFT_HTTP, value: ":7421" }
            - { name: WEFT_CACHE_SIZE, value: 45GiB }
            - { name: WEFT_DRAIN_TIMEOUT, value: 60s }
            - name: WEFT_ADVERTISE
              valueFrom:
                fieldRef: { fieldPath: status.podIP }
          ports:
            - { name: weft, containerPort: 7420, protocol: UDP }
            - { name: http, containerPort: 7421 }
          # The worker takes its threads and its memory from these limits.
          resources:
            limits: { cpu: "4", memory: 8Gi }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: key, mountPath: /run/secrets/weft, readOnly: true }
            - { name: cache, mountPath: /cache }
      volumes:
        - name: key
          secret: { secretName: weft-key, defaultMode: 288 } # 0440
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 50Gi }
---
# One worker leaves at a time, so that the others can take its layers.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: weft-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: weft-worker
