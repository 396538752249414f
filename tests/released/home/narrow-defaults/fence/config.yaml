workspace: {enabled: false, writable: false}
redact: [.env]
home: ephemeral
network: {mode: none, fail_on_deny: true}
container: {readonly_root: true}
limits: {memory: 1G, cpus: 1, pids: 200, shm_size: 32m, timeout: 1h}
