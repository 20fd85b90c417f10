# Only for a volume that user 1000 cannot write to: gives it to that user, once.
# It runs as root, so it needs a namespace at Pod Security's `baseline` level.
apiVersion: batch/v1
kind: Job
metadata:
  name: augreg-own-volume
spec:
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels:
        sidecar.istio.io/inject: "false"
    spec:
      restartPolicy: Never
      containers:
        - name: chown
          image: debian:13.1-slim
          command: [chown, "1000:1000", /mnt/augreg]
          volumeMounts:
            - {name: work, mountPath: /mnt/augreg}
      volumes:
        - name: work
          persistentVolumeClaim: {claimName: augreg}
