//! An address for each name that the proxy resolves, so that a connection to an
//! opaque port still tells which name it is for.

use std::collections::HashMap;
use std::net::IpAddr;

use fence_core::name::Name;
use fence_core::proxy::SYNTHETIC;

/// No address is given twice: a client may keep one for as long as it lives.
#[derive(Default)]
pub struct SyntheticAddresses(HashMap<Name, IpAddr>);

impl SyntheticAddresses {
    pub fn of(&mut self, name: &Name) -> Option<IpAddr> {
        if let Some(addr) = self.0.get(name) {
            return Some(*addr);
        }
        let addr = SYNTHETIC.hosts().nth(self.0.len())?.into();
        self.0.insert(name.clone(), addr);
        Some(addr)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_keeps_an_address_of_its_own_until_none_is_left() {
        let mut table = SyntheticAddresses::default();
        let mut of = |index: u32| table.of(&Name::parse(&format!("n{index}.test")).unwrap());
        let given: std::collections::HashSet<_> = (0..70_000).filter_map(&mut of).collect();
        assert_eq!(given.len(), 65_534);
        assert_eq!(of(0), Some([198, 19, 0, 1].into()));
    }
}
