apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - volume.yaml
  - postgresql.yaml
  - shell.yaml
# password.env holds one line, password=..., and stays out of git.
secretGenerator:
  - name: augreg-metadata
    envs: [password.env]
generatorOptions:
  disableNameSuffixHash: true
images:
  - name: augreg
    newName: augreg # the image that you pushed
# The class must offer ReadWriteMany and file locks, as NFSv4 does. A cloud's default class does not.
patches:
  - target: {kind: PersistentVolumeClaim, name: augreg}
    patch: |-
      - {op: add, path: /spec/storageClassName, value: your-storage-class}
