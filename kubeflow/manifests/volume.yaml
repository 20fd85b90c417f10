# The workspace and your data. kustomization.yaml sets its storage class.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: augreg
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
