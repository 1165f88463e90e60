# One run. Its exit status is the verdict, so it is never retried: that would send the load again.
apiVersion: batch/v1
kind: Job
metadata: {name: loadgen-run}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 3600
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 120  # to write the report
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
            - --metrics=dns+http://vllm-pods:8000/metrics
            - --users=40
            - --workers=1  # the default counts the node's cores, not this pod's
            - --slo=ttft.p95<5s
            - --out=/data/results/$(POD)
          env:
            - {name: OPENAI_API_KEY, valueFrom: {secretKeyRef: {name: loadgen, key: api-key}}}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          resources: {requests: {cpu: "2", memory: 2Gi}, limits: {memory: 2Gi}}  # a CPU limit would make calls late
          volumeMounts: [{name: results, mountPath: /data/results}]
      volumes: [{name: results, persistentVolumeClaim: {claimName: loadgen-results}}]
