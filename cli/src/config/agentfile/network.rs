//! The keys for company networks.

use std::path::Path;

use super::reader::Reader;
use crate::config::yaml::Node;
use crate::config::{files, values};
use crate::network::{CaCert, ProxyChoice};

impl Reader<'_> {
    pub fn proxy(&mut self, node: &Node) -> Option<ProxyChoice> {
        self.secret = true;
        match self.parsed(node, ProxyChoice::parse)? {
            ProxyChoice::Named(proxy)
                if proxy.credentials.is_some() && self.origin.confined_to.is_some() =>
            {
                self.fail(
                    node,
                    "the sandbox can read a project's files, so they may hold no password",
                    "put the proxy in HTTPS_PROXY, or in your own config.yaml",
                )
            }
            choice => Some(choice),
        }
    }

    pub fn ca_certs(&mut self, node: &Node) {
        for item in self.items(node) {
            let Some(path) = self.path(&item) else {
                continue;
            };
            let bytes = match self.origin.confined_to {
                Some(_) => files::within(Path::new("/"), &path),
                None => files::named(&path),
            };
            let cert = self
                .layer
                .ok(bytes.and_then(|bytes| CaCert::parse(path, &bytes)));
            self.settings().ca_certs.extend(cert);
        }
    }

    pub fn secrets(&mut self, node: &Node) {
        // Someone may have written the value there.
        self.secret = true;
        for item in self.items(node) {
            let (binding, place) = (self.parsed(&item, values::secret), self.place(&item));
            self.settings()
                .secrets
                .extend(binding.map(|it| (it, place)));
        }
    }

    /// Each item, by one of `values`' functions.
    pub fn each<T>(&mut self, node: &Node, parse: fn(&str) -> Result<T, String>) -> Vec<T> {
        let items = self.items(node);
        items
            .iter()
            .filter_map(|item| self.parsed(item, parse))
            .collect()
    }
}
