apiVersion: v1
kind: Service
metadata:
  name: augreg-metadata
spec:
  selector:
    app: augreg-metadata
  ports:
    - name: tcp-postgresql
      port: 5432
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: augreg-metadata
spec:
  serviceName: augreg-metadata
  selector:
    matchLabels:
      app: augreg-metadata
  template:
    metadata:
      labels:
        app: augreg-metadata
        sidecar.istio.io/inject: "false"
    spec:
      securityContext:
        runAsUser: 999
        runAsNonRoot: true
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgresql
          image: postgres:15
          # Each pod holds a connection, and one more for each worker: at most 17, in 64 pods.
          args: [-c, max_connections=1200]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - {name: POSTGRES_USER, value: augreg}
            - {name: POSTGRES_DB, value: augreg}
            - {name: PGDATA, value: /var/lib/postgresql/data/augreg}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: augreg-metadata, key: password}
          ports:
            - containerPort: 5432
          readinessProbe:
            exec:
              command: [pg_isready, --username=augreg]
          resources:
            requests: {cpu: 250m, memory: 1Gi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 10Gi
