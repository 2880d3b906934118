# A StatefulSet never starts a pod until the one before it has gone. A Deployment would run two for a while.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: plantgate
spec:
  replicas: 1 # never more: two gateways must not share a loop
  serviceName: plantgate
  template:
    spec:
      terminationGracePeriodSeconds: 30 # to hand every loop back
      automountServiceAccountToken: false
      enableServiceLinks: false # they would set PLANTGATE_ variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: plantgate
          args: [run, /etc/plantgate/site.toml, --json-logs]
          ports:
            - { name: https, containerPort: 8080 }
          # Not /readyz, even for readiness: one dead plant must not take stop-all off the network.
          startupProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            timeoutSeconds: 5
            failureThreshold: 6
          resources: # no CPU limit: throttling makes scans late
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: site, mountPath: /etc/plantgate, readOnly: true }
            - { name: login, mountPath: /run/plantgate/login, readOnly: true }
            - { name: tls, mountPath: /run/plantgate/tls, readOnly: true }
            - { name: state, mountPath: /var/lib/plantgate }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: site
          configMap: { name: site }
        - name: login
          secret: { secretName: plant-login, defaultMode: 288 } # 0440
        - name: tls
          secret: { secretName: plantgate-tls, defaultMode: 288 }
        - name: tmp
          emptyDir: { sizeLimit: 256Mi }
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce] # block storage: SQLite's write-ahead log is not safe on NFS
        resources:
          requests: { storage: 25Gi } # above the site's journal_max_mb
