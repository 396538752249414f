//! A thread for work that may block, so that the supervisor never does.

use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::signals::spawn_with_signals_blocked;

type Job = Box<dyn FnOnce() + Send>;

/// Does its jobs in order. The thread starts with the first one, since the native backend must
/// fork before there are any threads. Callers bound how many jobs they give it.
#[derive(Default)]
pub struct Worker(Mutex<Option<Sender<Job>>>);

impl Worker {
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut thread = lock(&self.0);
        if thread.is_none() {
            let (sender, jobs) = mpsc::channel::<Job>();
            let started = spawn_with_signals_blocked(move || jobs.iter().for_each(|job| job()));
            *thread = started.ok().map(|()| sender);
        }
        match thread.clone() {
            Some(sender) => _ = sender.send(Box::new(job)),
            // At the limit of processes. Waiting is better than losing a warning.
            None => {
                drop(thread);
                job();
            }
        }
    }

    /// Returns once the jobs so far are done.
    pub fn wait(&self) {
        if lock(&self.0).is_some() {
            let (done, waiting) = mpsc::channel::<()>();
            self.run(move || drop(done));
            let _ = waiting.recv();
        }
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
