# Point clients at the Service. Each pod records in a folder of its own, and the captures merge.
apiVersion: v1
kind: Service
metadata: {name: loadgen-mirror}
spec:
  selector: {app: loadgen-mirror}
  sessionAffinity: ClientIP  # each pod leaves out the first call that it sees of a session
  ports: [{name: http, port: 4001}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: loadgen-mirror}
spec:
  replicas: 1
  selector: {matchLabels: {app: loadgen-mirror}}
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  template:
    metadata: {labels: {app: loadgen-mirror}}
    spec:
      terminationGracePeriodSeconds: 720  # open streams get 10 minutes, and then the report is written
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: loadgen
          image: loadgen  # your own build of the Dockerfile
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          args:
            - mirror
            - --listen=0.0.0.0:4001
            - --primary=http://litellm:4000
            - --shadow=http://litellm-staging:4000
            - --primary-replicas=5
            - --shadow-replicas=1
            - --sample=0.2
            - --duration=4h
          env:
            - {name: LOADGEN_SHADOW_API_KEY, valueFrom: {secretKeyRef: {name: loadgen, key: shadow-key}}}
            - {name: LOADGEN_MIRROR_KEY, valueFrom: {secretKeyRef: {name: loadgen, key: mirror-key}}}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports: [{name: http, containerPort: 4001}]
          startupProbe: {tcpSocket: {port: http}, periodSeconds: 2, failureThreshold: 60}
          readinessProbe: {httpGet: {path: /_loadgen/ready, port: http}, periodSeconds: 2}
          livenessProbe: {tcpSocket: {port: http}, periodSeconds: 10}
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}  # until the Service stops sending
          resources: {requests: {cpu: "2", memory: 2Gi}, limits: {memory: 3Gi}}
          volumeMounts: [{name: results, mountPath: /data/results, subPathExpr: $(POD)}]
      volumes: [{name: results, persistentVolumeClaim: {claimName: loadgen-results}}]
