//! What an upstream reply says about one name, and nothing else that it holds.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use fence_core::name::Name;
use hickory_proto::rr::{self, RData, Record, RecordType};

use super::Failure;

const MAX_CHAIN: usize = 16;
const MAX_TTL: Duration = Duration::from_secs(60 * 60);

pub struct Answer {
    /// The CNAME targets that were followed, in order.
    pub chain: Vec<Name>,
    /// The records of the chain's last name.
    pub data: Vec<RData>,
    pub expires: Instant,
    /// When its last part came from upstream, if it did.
    pub arrived: Option<Instant>,
}

impl Answer {
    pub fn empty() -> Self {
        Self {
            chain: Vec::new(),
            data: Vec::new(),
            expires: Instant::now() + MAX_TTL,
            arrived: None,
        }
    }

    /// An answer of fence's own: those of the addresses that are of the kind that was asked for.
    pub fn own(addresses: &[IpAddr], kind: RecordType, ttl: u32) -> Self {
        let mut answer = Self::empty();
        answer.data = addresses.iter().map(|&addr| RData::from(addr)).collect();
        answer.data.retain(|data| data.record_type() == kind);
        answer.limit_ttl(ttl);
        answer
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + '_ {
        self.data.iter().filter_map(RData::ip_addr)
    }

    pub fn ttl(&self) -> Duration {
        self.expires.saturating_duration_since(Instant::now())
    }

    pub fn limit_ttl(&mut self, seconds: u32) {
        self.expires = self
            .expires
            .min(Instant::now() + Duration::from_secs(seconds.into()));
    }

    /// Follows the chain from `name` through `records`. Records of other names
    /// are ignored: a reply may carry anything.
    pub fn absorb(
        &mut self,
        name: &Name,
        kind: RecordType,
        records: &[Record],
    ) -> Result<(), Failure> {
        let mut owner = to_dns(name);
        while let Some((target, ttl)) = alias_of(&owner, records) {
            if self.chain.len() == MAX_CHAIN {
                return Err(Failure::Failed(format!("more than {MAX_CHAIN} CNAMEs")));
            }
            let parsed = Name::from_labels(target.iter());
            self.chain
                .push(parsed.map_err(|error| Failure::Failed(format!("a bad CNAME: {error}")))?);
            self.limit_ttl(ttl);
            owner = target.clone();
        }
        for record in records
            .iter()
            .filter(|record| record.name == owner && record.record_type() == kind)
        {
            self.limit_ttl(record.ttl);
            if !self.data.contains(&record.data) {
                self.data.push(record.data.clone());
            }
        }
        Ok(())
    }
}

fn alias_of<'a>(owner: &rr::Name, records: &'a [Record]) -> Option<(&'a rr::Name, u32)> {
    records.iter().find_map(|record| match &record.data {
        RData::CNAME(target) if record.name == *owner => Some((&target.0, record.ttl)),
        _ => None,
    })
}

pub fn to_dns(name: &Name) -> rr::Name {
    rr::Name::from_labels(name.labels().map(str::as_bytes))
        .expect("a Name is within the limits of DNS")
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::rdata::{A, CNAME};

    use super::*;

    fn name(text: &str) -> Name {
        Name::parse(text).unwrap()
    }

    fn alias(from: &str, to: &str) -> Record {
        Record::from_rdata(
            to_dns(&name(from)),
            60,
            RData::CNAME(CNAME(to_dns(&name(to)))),
        )
    }

    fn address(owner: &str, last: u8) -> Record {
        Record::from_rdata(to_dns(&name(owner)), 5, RData::A(A::new(203, 0, 113, last)))
    }

    #[test]
    fn only_the_chains_addresses_count_and_each_once() {
        let records = [
            address("c.test", 1),
            address("stranger.test", 2),
            alias("b.test", "c.test"),
            alias("a.test", "b.test"),
            address("c.test", 1),
        ];
        let mut answer = Answer::empty();
        assert!(
            answer
                .absorb(&name("a.test"), RecordType::A, &records)
                .is_ok()
        );
        assert_eq!(answer.chain, [name("b.test"), name("c.test")]);
        assert_eq!(
            answer.addresses().collect::<Vec<_>>(),
            [IpAddr::from([203, 0, 113, 1])]
        );
        assert!(answer.ttl() <= Duration::from_secs(5));
    }

    #[test]
    fn a_loop_is_a_failure() {
        let records = [alias("a.test", "b.test"), alias("b.test", "a.test")];
        assert!(
            Answer::empty()
                .absorb(&name("a.test"), RecordType::A, &records)
                .is_err()
        );
    }

    #[test]
    fn the_longest_and_oddest_names_convert() {
        let longest = format!("{0}.{0}.{0}.{1}", "a".repeat(63), "b".repeat(61));
        for text in [longest.as_str(), "-a_.b-.test"] {
            assert_eq!(
                Name::from_labels(to_dns(&name(text)).iter()),
                Ok(name(text))
            );
        }
    }
}
