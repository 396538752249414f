
# Files in the workspace to hide.
# redact:
#   - .env

# Host files to show, besides the workspace.
# mounts:
#   - {source: ~/notes, target: /home/agent/notes, readonly: true}
