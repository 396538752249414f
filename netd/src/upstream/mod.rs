//! The host's side of the network: its resolver, its addresses, its proxies, and every socket
//! that netd opens for the sandbox.

mod dial;
mod host;
mod proxy;
mod resolver;
mod sockets;

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};

use fence_core::name::Name;
use fence_core::proxy::Proxies;
use fence_protocol::Setup;
use hickory_proto::rr::RecordType;

pub use self::dial::KEEPALIVE;
use self::host::HostNetwork;
pub use self::proxy::Forwarder;
use self::proxy::SyntheticAddresses;
use self::resolver::Resolver;
pub use self::resolver::{Answer, Failure, sandbox_resolv_conf, search_list, to_dns};
pub use self::sockets::{SocketWanted, Sockets};
use crate::runtime::lock;

const SYNTHETIC_TTL: u32 = 10;

pub struct Upstream {
    pub resolver: Resolver,
    pub host: HostNetwork,
    pub proxies: Option<Proxies>,
    sockets: Arc<Sockets>,
    synthetic: Mutex<SyntheticAddresses>,
    /// The hosts and ports to which the proxy has refused a tunnel, so it is not asked again.
    untunnelled: Mutex<HashSet<String>>,
}

impl Upstream {
    pub fn new(setup: &Setup, sockets: Sockets) -> io::Result<Self> {
        let sockets = Arc::new(sockets);
        Ok(Self {
            resolver: Resolver::new(&setup.resolver, sockets.clone()),
            host: HostNetwork::watch(setup.hosts.clone(), sockets.clone())?,
            proxies: setup.proxies.clone(),
            sockets,
            synthetic: Mutex::default(),
            untunnelled: Mutex::default(),
        })
    }

    /// Whether a proxy resolves the name. Without a port: for any of its ports.
    pub fn is_proxied(&self, name: &Name, port: Option<u16>) -> bool {
        (self.proxies.as_ref()).is_some_and(|proxies| proxies.carry(name, port))
    }

    /// The address that such a name has in the sandbox, for the whole run.
    pub fn synthetic_answer(&self, name: &Name, kind: RecordType) -> Result<Arc<Answer>, Failure> {
        let full =
            || Failure::Failed("the run has looked up 65,534 names through the proxy".into());
        let addr = lock(&self.synthetic).of(name).ok_or_else(full)?;
        Ok(Arc::new(Answer::own(&[addr], kind, SYNTHETIC_TTL)))
    }
}
