#!/bin/sh
# Usage: when-fenced COMMAND...
# Starts the command once fence's sidecar holds this network. An engine that restarts both
# containers keeps no order between them, and each new network begins open.
stands() {
    while read -r line; do
        case $line in *' @fence-stands') return 0 ;; esac
    done </proc/net/unix
    return 1
}
stands || echo 'fence: waiting for the sidecar' >&2
# Not the image's PATH, where the agent may have left a `sleep` of its own.
until stands; do PATH=/usr/bin:/bin sleep 1; done
exec "$@"
