//! One host's secrets, whose values change when a `--secret-command` runs again.

use std::sync::Arc;
use std::time::Duration;

use fence_core::inspected::Inspected;
use fence_core::judge::Site;
use fence_core::secret::Secret;
use fence_protocol::{Inspection, RENEWAL_TIME};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep_until, timeout};

/// The sandbox can provoke a 401, so it must not be able to run the command any faster than this.
const GAP: Duration = Duration::from_secs(5);

pub struct Keys {
    site: watch::Sender<Arc<Site>>,
    pub is_renewable: bool,
    /// When new values were last asked for, and whether that was in vain.
    asked: Mutex<Option<(Instant, bool)>>,
}

impl Keys {
    pub fn new(host: &Inspected, inspection: &Inspection) -> Self {
        let site = Site::new(host.clone(), &inspection.secrets)
            .denying_provider_tools(inspection.denies_provider_tools);
        Self {
            site: watch::Sender::new(Arc::new(site)),
            is_renewable: inspection.renewable.contains(host),
            asked: Mutex::new(None),
        }
    }

    pub fn current(&self) -> Arc<Site> {
        self.site.borrow().clone()
    }

    pub fn renewed(&self, secrets: &[Secret]) {
        let site = self.current();
        (self.site).send_replace(site.renewed(secrets).map_or(site, Arc::new));
    }

    /// Gives the site with other values than those of `rejected`, if `ask` brings any.
    pub async fn renew(&self, rejected: &Arc<Site>, ask: impl FnOnce()) -> Option<Arc<Site>> {
        let newer = || Some(self.current()).filter(|it| !Arc::ptr_eq(it, rejected));
        let mut asked = self.asked.lock().await;
        if newer().is_some() || asked.is_some_and(|(at, in_vain)| in_vain && at.elapsed() < GAP) {
            return newer();
        }
        if let Some((at, _)) = *asked {
            sleep_until(at + GAP).await;
        }
        // Now already, since the client may leave during the wait.
        *asked = Some((Instant::now(), false));
        let mut answers = self.site.subscribe();
        ask();
        let _ = timeout(RENEWAL_TIME + GAP, answers.changed()).await;
        *asked = Some((Instant::now(), newer().is_none()));
        newer()
    }
}
