//! Engines, clusters, packages and unusual hosts.

pub mod attach;
pub mod engines;
pub mod k8s;
pub mod package;
pub mod remote;
pub mod restricted_hosts;
pub mod sidecar;
pub mod vm;
