# An idle pod for copying data in, and for augreg results, view and lineage.
apiVersion: v1
kind: Pod
metadata:
  name: augreg-shell
  labels:
    sidecar.istio.io/inject: "false"
spec:
  securityContext:
    runAsNonRoot: true
    # As kubeflow.user and kubeflow.group in the study.
    runAsUser: 1000
    runAsGroup: 1000
    # Makes the volume writable for the image's user, where the storage class honours it.
    fsGroup: 1000
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: shell
      image: augreg
      command: [sleep, infinity]
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
      env:
        - {name: XDG_CACHE_HOME, value: /mnt/augreg/downloads}
        - {name: HF_HOME, value: /mnt/augreg/downloads/huggingface}
        - {name: CUDA_VISIBLE_DEVICES, value: ""}
        - {name: AUGREG_WORKSPACE, value: /mnt/augreg/workspace}
        - name: PGPASSWORD
          valueFrom:
            secretKeyRef: {name: augreg-metadata, key: password}
      envFrom:
        - secretRef: {name: augreg-credentials, optional: true}
      resources:
        requests: {cpu: 100m, memory: 512Mi}
      volumeMounts:
        - {name: work, mountPath: /mnt/augreg}
        - {name: credentials, mountPath: /var/run/augreg, readOnly: true}
  volumes:
    - name: work
      persistentVolumeClaim: {claimName: augreg}
    - name: credentials
      secret: {secretName: augreg-credentials, optional: true}
