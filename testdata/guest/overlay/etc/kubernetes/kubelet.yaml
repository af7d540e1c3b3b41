# A kubelet with no API server. It runs the pods in staticPodPath, and shows them at /pods on readOnlyPort.
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /run/static-pods
address: 127.0.0.1
readOnlyPort: 10255
enableServer: false
healthzPort: 0
authentication:
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: systemd
makeIPTablesUtilChains: false
resolvConf: ""
# The guest has swap, which pods do not get, and a small disk.
failSwapOn: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
