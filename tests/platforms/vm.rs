//! fence on a stock Debian 13, with systemd, cgroup v2 and AppArmor. `make test-vm` runs these.
//! Those in a module `no_ipv6` get a boot of their own, with `ipv6.disable=1`.

mod apparmor;
mod attach;
mod limits;
mod logout;
mod network;
mod no_ipv6;
mod restricted_hosts;
mod services;
