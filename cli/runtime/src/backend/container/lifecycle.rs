//! The calls that make, watch and end a container.

use std::time::{Duration, SystemTime};

use bollard::models::{ContainerCreateBody, ContainerInspectResponse};
use bollard::query_parameters::{
    CreateContainerOptions, EventsOptions, RemoveContainerOptions, StopContainerOptions,
};
use fence_config::spec::EngineKind;
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::engine::{Engine, EngineError, status};

const REMOVAL: Duration = Duration::from_secs(30);
const EVENTS: Duration = Duration::from_secs(2);
/// Podman answers a `wait` request by spinning, so fence polls.
const POLL: Duration = Duration::from_millis(20);
const STOP_SECONDS: i32 = 2;

impl Engine {
    /// Returns the engine's warnings.
    pub fn create(
        &self,
        name: &str,
        body: ContainerCreateBody,
    ) -> Result<Vec<String>, EngineError> {
        let options = CreateContainerOptions {
            name: Some(name.to_owned()),
            ..Default::default()
        };
        let created = self.block_on(self.api.create_container(Some(options), body));
        created.map(|it| it.warnings).map_err(EngineError)
    }

    pub fn start(&self, name: &str) -> Result<(), EngineError> {
        let started = self.block_on(self.api.start_container(name, None));
        started.map_err(EngineError)
    }

    pub async fn inspect(&self, name: &str) -> Result<ContainerInspectResponse, EngineError> {
        self.container(name).await.map_err(EngineError)
    }

    pub async fn runs(&self, name: &str) -> bool {
        let found = self.inspect(name).await.ok();
        found.and_then(|found| found.state?.running) == Some(true)
    }

    /// Ends when the container no longer runs, or the engine no longer answers.
    pub async fn stopped(&self, name: &str) {
        loop {
            sleep(POLL * 10).await;
            if !self.runs(name).await {
                return;
            }
        }
    }

    pub fn stop(&self, name: &str) -> Result<(), EngineError> {
        let options = StopContainerOptions {
            t: Some(STOP_SECONDS),
            ..Default::default()
        };
        let stopped = self.block_on(self.api.stop_container(name, Some(options)));
        stopped.map_err(EngineError)
    }

    pub fn remove(&self, name: &str) -> Result<(), EngineError> {
        let options = RemoveContainerOptions {
            force: true,
            v: true,
            ..Default::default()
        };
        self.block_on(async {
            let Err(error) = self.api.remove_container(name, Some(options)).await else {
                return Ok(());
            };
            // The engine may be removing it by itself.
            let gone = async {
                while self.container(name).await.is_ok() {
                    sleep(POLL).await;
                }
            };
            match status(&error) {
                Some(_) => timeout(REMOVAL, gone).await.map_err(|_| EngineError(error)),
                None => Err(EngineError(error)),
            }
        })
    }

    /// Whether the kernel killed a process for want of memory, as far as the engine still knows.
    pub fn ran_out_of_memory(&self, name: &str, since: SystemTime) -> bool {
        if self.kind == EngineKind::Podman {
            let state = self
                .block_on(self.inspect(name))
                .ok()
                .and_then(|it| it.state);
            return state.is_some_and(|state| state.oom_killed == Some(true));
        }
        // Events outlast a container that has removed itself.
        let stamp = |time: SystemTime| {
            let time = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
            Some(format!("{}.{:09}", time.as_secs(), time.subsec_nanos()))
        };
        let filters = [("container", name), ("event", "oom")];
        let filters = filters.map(|(key, value)| (key.to_owned(), vec![value.to_owned()]));
        let options = EventsOptions {
            since: stamp(since),
            until: stamp(SystemTime::now()),
            filters: Some(filters.into()),
        };
        let first = async { timeout(EVENTS, self.api.events(Some(options)).next()).await };
        matches!(self.block_on(first), Ok(Some(Ok(_))))
    }
}
