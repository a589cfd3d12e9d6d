# Four peers as a StatefulSet. This file has NOT been run on a cluster.
#
# The script should keep its checkpoints in $CHECKPOINTS, and write one when it gets SIGTERM.
# It needs an image with your script and Rumor, and a secret:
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
apiVersion: v1
kind: ConfigMap
metadata:
  name: rumor
data:
  topology.yaml: |
    peers:
      - {name: rumor-0, address: "rumor-0.rumor:7400"}
      - {name: rumor-1, address: "rumor-1.rumor:7400"}
      - {name: rumor-2, address: "rumor-2.rumor:7400"}
      - {name: rumor-3, address: "rumor-3.rumor:7400"}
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
      # The time from SIGTERM to SIGKILL, in which the script writes its checkpoint.
      terminationGracePeriodSeconds: 60
      volumes:
        - {name: topology, configMap: {name: rumor}}
      containers:
        - name: peer
          image: registry.example.com/train:latest
          command:
            - sh
            - -c
            - |
              # Only this shell gets SIGTERM. It passes it on, and waits for the script to end.
              trap 'kill -TERM $!; wait $!; exit $?' TERM
              python train.py &
              wait $! || exit
              # A StatefulSet restarts a container that exits, which would train again.
              sleep infinity &
              wait $!
          # For a GPU, add:
          # resources: {limits: {nvidia.com/gpu: 1}}
          volumeMounts:
            - {name: topology, mountPath: /etc/rumor}
            - {name: checkpoints, mountPath: /checkpoints}
          env:
            - {name: CHECKPOINTS, value: /checkpoints}
            - {name: RUMOR_TOPOLOGY, value: /etc/rumor/topology.yaml}
            - name: RUMOR_PEER
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: RUMOR_TOKEN
              valueFrom:
                secretKeyRef: {name: rumor, key: token}
  # Each pod gets a volume of its own, which it finds again after a restart or on another node.
  volumeClaimTemplates:
    - metadata: {name: checkpoints}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 10Gi}}
