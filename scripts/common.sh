# shellcheck shell=sh
# Sourced by the other scripts.

scripts=$(cd "$(dirname "$0")" && pwd)

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        echo "this step needs root, and there is no sudo: $*" >&2
        return 1
    fi
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands it
    found=${FENCE_DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)}
    if [ -z "$found" ]; then
        echo "apt knows of no Debian mirror here: set FENCE_DEBIAN_MIRROR to the URL of one" >&2
        return 1
    fi
    echo "${found%/}"
}

# Ubuntu 24.04 and later allow user namespaces only to programs with a profile.
apparmor_restricts() {
    [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ]
}

# apparmor_profile NAME PATH
apparmor_profile() {
    while IFS= read -r line; do
        case $line in
        *@PATH@*) printf 'profile %s "%s"%s\n' "$1" "$2" "${line#*@PATH@\"}" ;;
        *) printf '%s\n' "$line" ;;
        esac
    done <"$scripts/apparmor-profile"
}
