//! Asks the host's resolver. Every query is written afresh from a name and a
//! type, so no other byte of the sandbox's packet can leave.

mod answer;
mod config;
mod engine;
mod exchange;
mod quota;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fence_core::name::Name;
use fence_core::policy::Listed;
use fence_protocol::ResolverFiles;
use futures_util::StreamExt;
use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::{RData, RecordType};
use tokio::sync::OnceCell;

pub use self::answer::{Answer, to_dns};
use self::config::Config;
pub use self::config::{sandbox_resolv_conf, search_list};
use self::exchange::Client;
use self::quota::Quotas;
use super::Sockets;
use crate::runtime::lock;

/// For all servers together. Under libc's five seconds, so that the client hears SERVFAIL.
const TIMEOUT: Duration = Duration::from_secs(4);
/// How long a server may be silent before the next is asked as well.
const NEXT_SERVER_AFTER: Duration = Duration::from_millis(800);
const MAX_CACHED_RECORDS: usize = 65_536;
const MAX_NEGATIVE_TTL: u32 = 30;

#[derive(Clone, Debug)]
pub enum Failure {
    NoSuchName,
    Failed(String),
}

pub struct Resolver {
    current: Mutex<Arc<Session>>,
    quotas: Quotas,
    pub client: Arc<Client>,
}

/// What is known under one configuration.
struct Session {
    client: Arc<Client>,
    config: Config,
    cache: Mutex<Cache>,
    /// Those who ask the same at once share one look-up.
    under_way: Mutex<HashMap<Key, Arc<Outcome>>>,
}

type Key = (Name, RecordType);
type Outcome = OnceCell<Result<Arc<Answer>, Failure>>;

/// Takes a look-up off the list when it ends, or is given up.
struct UnderWay<'a>(&'a Session, &'a Key);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        lock(&self.0.under_way).remove(self.1);
    }
}

#[derive(Default)]
struct Cache {
    answers: HashMap<Key, Arc<Answer>>,
    added: usize,
}

impl Resolver {
    pub fn new(files: &ResolverFiles, sockets: Arc<Sockets>) -> Self {
        let client = Arc::new(Client::new(sockets));
        Self {
            current: Mutex::new(Arc::new(Session::new(files, &client))),
            quotas: Quotas::default(),
            client,
        }
    }

    /// Also forgets the cache: another network may have other answers.
    pub fn reconfigure(&self, files: &ResolverFiles) {
        *lock(&self.current) = Arc::new(Session::new(files, &self.client));
    }

    /// `name` is the listed name, a target in its chain, or a known service of it.
    pub async fn resolve(
        &self,
        listed: &Listed,
        name: &Name,
        kind: RecordType,
    ) -> Result<Arc<Answer>, Failure> {
        self.look_up(Some(listed), name, kind).await
    }

    /// Whether this looks like a whole name with one of the host's search suffixes after it.
    pub fn may_be_search_try(&self, name: &Name) -> bool {
        let session = lock(&self.current);
        let mut stems = session
            .config
            .search
            .iter()
            .filter_map(|suffix| name.strip_suffix(suffix));
        stems.any(|stem| stem.contains('.'))
    }

    /// The user chose this name, not the sandbox. Empty if it cannot be resolved.
    pub async fn resolve_proxy(&self, name: &Name) -> Vec<IpAddr> {
        for kind in [RecordType::A, RecordType::AAAA] {
            match self.look_up(None, name, kind).await {
                Ok(answer) if answer.data.is_empty() => {}
                Ok(answer) => return answer.addresses().collect(),
                Err(_) => break,
            }
        }
        Vec::new()
    }

    /// The proxy's name is under no rule, so no flood from the sandbox holds it up.
    async fn look_up(
        &self,
        listed: Option<&Listed>,
        name: &Name,
        kind: RecordType,
    ) -> Result<Arc<Answer>, Failure> {
        let session = lock(&self.current).clone();
        let key = (name.clone(), kind);
        if let Some(cached) = lock(&session.cache).get(&key) {
            return Ok(cached);
        }
        let failed = |cause: &str| Failure::Failed(cause.to_owned());
        let full = || failed("too many look-ups under that rule are waiting");
        let queue = listed.map(|listed| self.quotas.queue(listed).ok_or_else(full));
        let queue = queue.transpose()?;
        let in_turn = async {
            let _turn = match &queue {
                Some(queue) => Some(queue.turns.acquire().await),
                None => None,
            };
            // Those ahead in the queue may have asked the same.
            if let Some(cached) = lock(&session.cache).get(&key) {
                return Ok(cached);
            }
            let outcome = (lock(&session.under_way).entry(key.clone()).or_default()).clone();
            let _under_way = UnderWay(&session, &key);
            let find = || async {
                let answer = Arc::new(match session.in_hosts_file(name, kind) {
                    Some(answer) => answer,
                    None => session.search(name, kind).await?,
                });
                lock(&session.cache).add(key.clone(), answer.clone());
                Ok(answer)
            };
            outcome.get_or_init(find).await.clone()
        };
        // Boxed, so that a cached answer does not carry its size.
        Box::pin(tokio::time::timeout(TIMEOUT, in_turn))
            .await
            .map_err(|_| failed("the host's resolver did not answer"))?
    }
}

impl Cache {
    fn get(&self, key: &Key) -> Option<Arc<Answer>> {
        let answer = self.answers.get(key)?;
        (answer.expires > Instant::now()).then(|| answer.clone())
    }

    fn add(&mut self, key: Key, answer: Arc<Answer>) {
        // Starting afresh now and then bounds memory, for one more query a name.
        self.added += 1 + answer.chain.len() + answer.data.len();
        if self.added > MAX_CACHED_RECORDS {
            *self = Self::default();
        }
        self.answers.insert(key, answer);
    }
}

impl Session {
    fn new(files: &ResolverFiles, client: &Arc<Client>) -> Self {
        Self {
            client: client.clone(),
            config: Config::new(files),
            cache: Mutex::default(),
            under_way: Mutex::default(),
        }
    }

    fn in_hosts_file(&self, name: &Name, kind: RecordType) -> Option<Answer> {
        let addresses = self.config.hosts.get(name).filter(|_| kind.is_ip_addr())?;
        Some(Answer::own(addresses, kind, 1))
    }

    /// A rule for a single label, such as `nexus`, means what it means on the host.
    async fn search(&self, name: &Name, kind: RecordType) -> Result<Answer, Failure> {
        let Config {
            search, servers, ..
        } = &self.config;
        if name.labels().count() > 1 || search.is_empty() {
            return self.follow(name, kind).await;
        }
        // A sibling service comes before any host of the same name, as it does without fence.
        if (servers.iter()).all(|it| self.client.is_engines(it.address.ip()))
            && let Ok(sibling) = Box::pin(self.follow(name, kind)).await
        {
            return Ok(sibling);
        }
        let completed = |suffix| Name::parse(&format!("{name}.{suffix}")).ok();
        for full in search.iter().filter_map(completed) {
            match self.follow(&full, kind).await {
                Err(Failure::NoSuchName) => {}
                found => return found,
            }
        }
        self.follow(name, kind).await
    }

    /// Most resolvers send the whole chain. For one that stops short, asks on from there.
    async fn follow(&self, name: &Name, kind: RecordType) -> Result<Answer, Failure> {
        let mut answer = Answer::empty();
        loop {
            let followed = answer.chain.len();
            let last = answer.chain.last().unwrap_or(name).clone();
            let reply = self.ask_servers(Query::query(to_dns(&last), kind)).await?;
            answer.arrived = Some(Instant::now());
            answer.absorb(&last, kind, &reply.answers)?;
            if !answer.data.is_empty() {
                return Ok(answer);
            }
            let negative_ttl = reply.authorities.iter().find_map(|it| match &it.data {
                RData::SOA(soa) => Some(it.ttl.min(soa.minimum)),
                _ => None,
            });
            if negative_ttl.is_some() || answer.chain.len() == followed {
                answer.limit_ttl(negative_ttl.unwrap_or(0).min(MAX_NEGATIVE_TTL));
                return Ok(answer);
            }
        }
    }

    /// Asks the servers in the host's order, moving on when one fails or is slow.
    async fn ask_servers(&self, query: Query) -> Result<Message, Failure> {
        let mut waiting = self.config.servers.iter();
        let mut asked = futures_util::stream::FuturesUnordered::new();
        let mut failure = "the host has no resolver".to_owned();
        loop {
            if let Some(server) = waiting.next() {
                asked.push(self.client.exchange(server, query.clone()));
            }
            match tokio::time::timeout(NEXT_SERVER_AFTER, asked.next()).await {
                Ok(Some(Ok(reply))) => match reply.metadata.response_code {
                    ResponseCode::NoError => return Ok(reply),
                    ResponseCode::NXDomain => return Err(Failure::NoSuchName),
                    code => failure = format!("the host's resolver said: {code}"),
                },
                Ok(Some(Err(error))) => failure = format!("the host's resolver failed: {error}"),
                Ok(None) => return Err(Failure::Failed(failure)),
                Err(_slow) => {}
            }
        }
    }
}
