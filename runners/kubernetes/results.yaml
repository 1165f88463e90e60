# Keeps run folders after their pods have gone. Mirrors on several nodes need ReadWriteMany.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: loadgen-results}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 20Gi}}
