# A master and three workers. Locust's channel has no authentication, so only the workers may reach it.
apiVersion: v1
kind: Service
metadata: {name: loadgen-master}
spec:
  selector: {app: loadgen-master}
  ports: [{name: channel, port: 5557}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: loadgen-master}
spec:
  podSelector: {matchLabels: {app: loadgen-master}}
  ingress: [{from: [{podSelector: {matchLabels: {app: loadgen-worker}}}], ports: [{port: 5557}]}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: loadgen-master}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 7200
  template:
    metadata: {labels: {app: loadgen-master}}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: loadgen
          image: loadgen  # your own build of the Dockerfile
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          args:
            - run
            - copilot
            - --target=http://litellm:4000
            - --users=2000
            - --remote-workers=3
            - --listen=0.0.0.0:5557
            - --out=/data/results/$(POD)
          env:
            - {name: OPENAI_API_KEY, valueFrom: {secretKeyRef: {name: loadgen, key: api-key}}}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          resources: {requests: {cpu: "1", memory: 2Gi}, limits: {memory: 2Gi}}
          volumeMounts: [{name: results, mountPath: /data/results}]
      volumes: [{name: results, persistentVolumeClaim: {claimName: loadgen-results}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: loadgen-workers}
spec:
  parallelism: 3
  completions: 3
  backoffLimit: 0
  activeDeadlineSeconds: 7200
  template:
    metadata: {labels: {app: loadgen-worker}}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, fsGroup: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: loadgen
          image: loadgen  # your own build of the Dockerfile
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          args: [worker, "--master=loadgen-master:5557", "--target=http://litellm:4000"]
          env:
            - {name: OPENAI_API_KEY, valueFrom: {secretKeyRef: {name: loadgen, key: api-key}}}
          resources: {requests: {cpu: "1", memory: 1Gi}, limits: {memory: 1Gi}}
