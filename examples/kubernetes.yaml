# Four peers as a StatefulSet. This file has NOT been run on a cluster.
#
# It needs Kubernetes 1.28 or later for the pod-index label, an image with your script and Rumor,
# and a secret:
#   kubectl create secret generic rumor --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: rumor
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: rumor}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rumor
spec:
  serviceName: rumor
  replicas: 4
  # Each peer waits for the others, so all must start together.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: rumor}
  template:
    metadata:
      labels: {app: rumor}
    spec:
      containers:
        - name: peer
          image: registry.example.com/train:latest
          # A StatefulSet restarts a container that exits, which would train again.
          command: [sh, -c, "python train.py && exec sleep infinity"]
          env:
            - name: RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            - {name: WORLD_SIZE, value: "4"}
            - {name: RUMOR_RENDEZVOUS, value: "rumor-0.rumor:7400"}
            - name: RUMOR_TOKEN
              valueFrom:
                secretKeyRef: {name: rumor, key: token}
