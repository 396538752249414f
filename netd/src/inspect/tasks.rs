//! The tasks of one connection. hyper spawns some, and a cut has to end those too.

use std::sync::{Arc, Mutex};

use tokio::task::JoinSet;

use crate::runtime::lock;

#[derive(Clone)]
pub struct Tasks(Arc<Mutex<Option<JoinSet<()>>>>);

/// Its drop ends the tasks.
pub struct Owner(pub Tasks);

impl Owner {
    pub fn new() -> Self {
        Self(Tasks(Arc::new(Mutex::new(Some(JoinSet::new())))))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let _tasks = lock(&self.0.0).take();
    }
}

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        if let Some(tasks) = &mut *lock(&self.0) {
            while tasks.try_join_next().is_some() {}
            tasks.spawn(async { drop(task.await) });
        }
    }
}
