# Three replicas share the partitions of a Kafka topic, and forward it to a JMS queue. See docs/installing.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: crossmq-gateway
data:
  crossmq.yaml: |
    name: gateway
    instance: ${POD_NAME}
    data_dir: /var/lib/crossmq/data # dead letters
    admin: ":9414"
    drain_timeout: 20s
    endpoints:
      events: {connect: "kafka://kafka.example:9092"}
      jms: {connect: "amqp://broker.example:5672", user: app, password_file: /run/secrets/crossmq/amqp-password}
    routes:
      orders:
        from: events:orders
        to: jms:ORDERS.IN
---
apiVersion: v1
kind: Service
metadata:
  name: crossmq-gateway
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a replica's metrics matter most when it is not ready
  selector: {app.kubernetes.io/name: crossmq-gateway}
  ports:
    - {name: admin, port: 9414, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: crossmq-gateway
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: crossmq-gateway}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: crossmq-gateway
spec:
  serviceName: crossmq-gateway
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: crossmq-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: crossmq-gateway}
    spec:
      terminationGracePeriodSeconds: 45 # above drain_timeout
      automountServiceAccountToken: false
      securityContext:
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch # or each start would open private files to the group
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: crossmq
          image: registry.example/crossmq:VERSION # build and push your own
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          ports:
            - {name: admin, containerPort: 9414}
          startupProbe: # a long queue takes time to open
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 128Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/crossmq} # a subPath would never be updated
            - {name: secrets, mountPath: /run/secrets/crossmq}
            - {name: data, mountPath: /var/lib/crossmq}
            - {name: tmp, mountPath: /tmp} # the sockets of exits
      volumes:
        - {name: config, configMap: {name: crossmq-gateway}}
        - {name: secrets, secret: {secretName: crossmq-gateway, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 12Gi}} # above quota, which is 10 GiB by default
