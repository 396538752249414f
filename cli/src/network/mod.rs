//! How the sandbox's traffic meets the host's network: proxies, resolvers, authorities and ports.

mod authority;
mod proxy;
mod publish;

use std::net::IpAddr;

use fence_core::secret::Binding;

pub use self::authority::{CaCert, ROOT_FILES, TRUST_VARIABLES, certificates_in, host_roots};
pub use self::proxy::{ProxyChoice, is_proxy_variable};
pub use self::publish::{Publish, listen};
use crate::config::Settings;
use crate::failure::Failure;
use crate::output::shown;

#[derive(Clone, Default)]
pub struct Network {
    pub proxy: ProxyChoice,
    /// In place of the host's resolvers, unless empty.
    pub dns: Vec<IpAddr>,
    pub ca_certs: Vec<CaCert>,
    pub publish: Vec<Publish>,
    pub secrets: Vec<Binding>,
}

impl Network {
    pub fn new(settings: &Settings) -> Self {
        Self {
            proxy: settings.proxy.clone().unwrap_or_default(),
            dns: settings.dns.clone().unwrap_or_default(),
            ca_certs: settings.ca_certs.clone(),
            publish: settings.publish.clone(),
            secrets: settings.secrets.iter().map(|(it, _)| it.clone()).collect(),
        }
    }

    /// Every further certificate, as PEM.
    pub fn authorities(&self) -> String {
        self.ca_certs.iter().map(|cert| &*cert.pem).collect()
    }

    /// For `validate` and the dry run: a heading, and its lines.
    pub fn rows(&self) -> Vec<(&'static str, Vec<String>)> {
        let unusable = |failure: Failure| vec![format!("unusable: {}", failure.message)];
        let certs = self.ca_certs.iter().map(|cert| shown(&cert.path));
        vec![
            ("proxy", self.proxy.describe().unwrap_or_else(unusable)),
            ("dns", self.dns.iter().map(IpAddr::to_string).collect()),
            ("ca-cert", certs.collect()),
            (
                "secrets",
                self.secrets.iter().map(Binding::to_string).collect(),
            ),
            (
                "publish",
                self.publish.iter().map(Publish::to_string).collect(),
            ),
        ]
    }
}
