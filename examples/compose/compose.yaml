# An agent behind fence's sidecar. See docs/guides/sidecar.md.
services:
  fence:
    image: ${FENCE_IMAGE:-fence:0.1.0}
    command: [sidecar, --allow-file, /etc/fence/allow, --share, /fence]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    cap_add: [NET_ADMIN, NET_RAW, NET_BIND_SERVICE]
    security_opt: ["no-new-privileges:true"]
    volumes:
      - ./allow:/etc/fence/allow:ro
      - share:/fence
    healthcheck:
      test: [CMD, fence, sidecar, --ready]
      interval: 2s
      start_period: 1m

  agent:
    image: ${AGENT_IMAGE:?name an image that has your agent and a shell}
    network_mode: service:fence
    depends_on:
      fence: {condition: service_healthy}
    # depends_on holds only for `up`. This also holds when both containers are restarted.
    entrypoint: [/fence/when-fenced]
    command: [sleep, infinity]
    # An image's own check would not wait for the fence.
    healthcheck: {disable: true}
    init: true
    # Not root, which could rewrite the /etc/resolv.conf and /etc/hosts that both containers share.
    user: "1000:1000"
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    environment:
      SSL_CERT_FILE: /fence/ca-certificates.crt
    working_dir: /workspace
    volumes:
      # Not this directory: the agent could edit its own rules.
      - ./workspace:/workspace
      - share:/fence:ro

volumes:
  share:
