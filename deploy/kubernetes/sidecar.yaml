# An application publishes MQTT to loopback. Its sidecar stores each message, and forwards it to Kafka. See docs/installing.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: app-crossmq
data:
  crossmq.yaml: |
    name: app
    instance: ${POD_NAME}
    data_dir: /var/lib/crossmq/data
    quota: 1GiB
    admin: ":9414"
    drain_timeout: 10s
    endpoints:
      app: {listen: "mqtt://127.0.0.1:1883"}
      events: {connect: "kafka://kafka.example:9092"}
    routes:
      readings:
        from: app:readings/#
        to: events:readings
        store: true
---
# A StatefulSet gives a replaced pod its old volume, with the messages that it had not forwarded.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: app
spec:
  serviceName: app
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: app}
  template:
    metadata:
      labels: {app.kubernetes.io/name: app}
    spec:
      terminationGracePeriodSeconds: 60 # above the application's own time to stop, plus drain_timeout
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # or each start would open private files to the group
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: app
          image: registry.example/app:VERSION
          env:
            - {name: MQTT_URL, value: "mqtt://127.0.0.1:1883"}
      initContainers:
        - name: crossmq
          image: registry.example/crossmq:VERSION # build and push your own
          restartPolicy: Always # a sidecar: it starts before the application, and stops after it
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: crossmq-admin, containerPort: 9414}
          startupProbe: # the application starts when this passes; /readyz would fail for as long as the quota is used up
            httpGet: {path: /healthz, port: crossmq-admin}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: crossmq-admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: crossmq-admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: crossmq-config, mountPath: /etc/crossmq} # a subPath would never be updated
            - {name: crossmq-data, mountPath: /var/lib/crossmq}
            - {name: crossmq-tmp, mountPath: /tmp} # the sockets of exits
      volumes:
        - {name: crossmq-config, configMap: {name: app-crossmq}}
        - {name: crossmq-tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: crossmq-data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 2Gi}} # above quota
