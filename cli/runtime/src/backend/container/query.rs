//! Lists and inspects containers, whatever state the engine says that they are in.

use bollard::errors::Error;
use bollard::models::{ContainerInspectResponse, ContainerSummary};
use bollard::query_parameters::ListContainersOptions;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::engine::Engine;

impl Engine {
    pub fn containers(
        &self,
        options: ListContainersOptions,
    ) -> Result<Vec<ContainerSummary>, Error> {
        let listed = self.block_on(self.api.list_containers(Some(options)));
        listed.or_else(|error| reread(error, &["/State", "/Health"]))
    }

    pub async fn container(&self, name: &str) -> Result<ContainerInspectResponse, Error> {
        let found = self.api.inspect_container(name, None).await;
        found.or_else(|error| reread(error, &["/State/Status", "/State/Health"]))
    }
}

/// bollard rejects a whole reply for one state that Docker lacks, such as Podman's `stopped`.
/// fence uses none of these words, so it reads the reply again without them.
fn reread<T: DeserializeOwned>(error: Error, states: &[&str]) -> Result<T, Error> {
    let Error::JsonDataError { contents, .. } = &error else {
        return Err(error);
    };
    let mut reply: Value = serde_json::from_str(contents)?;
    let containers = match &mut reply {
        Value::Array(all) => all,
        one => std::slice::from_mut(one),
    };
    for container in containers {
        for state in states {
            container.pointer_mut(state).map(Value::take);
        }
    }
    Ok(serde_json::from_value(reply)?)
}
