apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
# It fails rather than change a sysctl.
protectKernelDefaults: true
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: /run/node/volume-plugins
# The images cannot be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
localStorageCapacityIsolation: false
resolvConf: /run/node/resolv.conf
clusterDomain: cluster.local
