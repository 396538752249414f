labels: {owner: me}
env: {EDITOR: vi}
network:
  deny: [ads.a.test]
  presets: [corp]
limits:
  pids: 1000
