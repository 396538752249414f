#!/bin/sh
# Adds the user `agent` to an image. init gives it the caller's ids at run time.
set -eu

if ! grep -qs '^agent:' /etc/passwd; then
    id=1000
    while grep -qs "^[^:]*:[^:]*:$id:" /etc/passwd /etc/group; do
        id=$((id + 1))
    done
    shell=/bin/sh
    [ ! -x /bin/bash ] || shell=/bin/bash
    # By hand, since images differ in which of useradd and adduser they have.
    echo "agent:x:$id:$id::/home/agent:$shell" >>/etc/passwd
    grep -qs '^agent:' /etc/group || echo "agent:x:$id:" >>/etc/group
    [ ! -f /etc/shadow ] || echo 'agent:*:1::::::' >>/etc/shadow
    [ ! -f /etc/gshadow ] || echo 'agent:!::' >>/etc/gshadow
    mkdir -p /home/agent
    chown "$id:$id" /home/agent
fi
mkdir -p /home/agent
[ -e /home/sandbox ] || ln -s agent /home/sandbox
