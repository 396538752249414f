backend: podman
home: {shared: all}
ssh_agent: true
network: {mode: full, gate: false, allow_private: true, proxy: none, dns: [198.51.100.53]}
container: {no_new_privileges: false, seccomp_profile: unconfined}
limits: {memory: 8G, cpus: 8, pids: 9000, shm_size: 4G, timeout: 9h}
