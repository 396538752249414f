//! The set-up of a sandbox's namespaces: capabilities, routes and sockets. init does it, and so
//! does the netns helper when fence attaches to a namespace that exists already.

pub mod memory;

#[cfg(target_os = "linux")]
pub mod capabilities;
#[cfg(target_os = "linux")]
pub mod network;
#[cfg(target_os = "linux")]
pub mod nfnetlink;
#[cfg(target_os = "linux")]
pub mod nftables;
#[cfg(target_os = "linux")]
pub mod seccomp;
#[cfg(target_os = "linux")]
pub mod sockets;
