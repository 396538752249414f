//! What reaches the network, and what is said about the rest.

pub mod common_clients;
pub mod dns;
pub mod floods;
pub mod http_requests;
pub mod inspect;
pub mod leaks;
pub mod leases;
pub mod local_ports;
pub mod promises;
pub mod proxies;
pub mod refusal_messages;
pub mod relay;
pub mod resolvers;
pub mod tls_hello;
pub mod udp;
pub mod uploads;
