//! The keys for company networks.

use std::collections::BTreeMap;
use std::path::Path;

use fence_core::secret::Binding;

use super::reader::Reader;
use crate::files;
use crate::problem::Place;
use crate::values::{self, CaCert, ProxyChoice};
use crate::yaml::Node;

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

    pub fn ca_certs(&mut self, node: &Node) -> Vec<CaCert> {
        self.list(node, |reader, item| {
            let path = reader.path(item)?;
            let bytes = match reader.origin.confined_to {
                Some(_) => files::within(Path::new("/"), &path),
                None => files::named(&path),
            };
            reader
                .layer
                .ok(bytes.and_then(|bytes| CaCert::parse(path, &bytes)))
        })
    }

    pub fn secrets(&mut self, node: &Node) -> Vec<(Binding, Place)> {
        // Someone may have written the value there.
        self.secret = true;
        self.list(node, |reader, item| {
            Some((reader.parsed(item, values::secret)?, reader.place(item)))
        })
    }

    pub fn secret_commands(&mut self, node: &Node) -> BTreeMap<String, String> {
        self.secret = true;
        match self.users_own(node) {
            Some(()) => self.assignments(node, values::secret_command),
            None => BTreeMap::new(),
        }
    }

    pub fn deny_all_else(&mut self, node: &Node) -> Option<bool> {
        if self.flag(node) == Some(false) {
            self.warn(
                node,
                "what no rule lists is refused all the same; mode: full opens every host",
            );
        }
        None
    }
}
