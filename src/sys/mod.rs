//! Wraps the operating system: its clock, files, processes and trust store.

pub mod atomic;
pub mod child;
pub mod clock;
pub mod connections;
pub mod host;
pub mod memory;
pub mod net;
pub mod path;
mod routes;
pub mod shared;
pub mod signals;
pub mod text;
mod trust;
pub mod user;
pub mod writing;

use std::any::Any;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Another release may read the same feed differently, so nothing that it has read is skipped as known.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

type BoxedResult = Box<dyn Any + Send>;

/// Runs blocking work off the async runtime.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Without the boxes, each caller would get its own copy of tokio's task machinery, which adds megabytes.
    let result = run_boxed(Box::new(move || Box::new(work()))).await;
    *result.downcast().unwrap_or_else(|_| unreachable!("the box holds what `work` returned"))
}

async fn run_boxed(work: Box<dyn FnOnce() -> BoxedResult + Send>) -> BoxedResult {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        },
    }
}

/// Returns the SHA-256 hash of `bytes` in hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

/// Returns a text that differs from one boot of the machine to the next. This blocks.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// Returns a secret that cannot be guessed.
pub fn random_token() -> anyhow::Result<String> {
    let mut bytes = [0; 24];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    Ok(hex::encode(bytes))
}

/// Locks a mutex even if a thread has panicked while holding it. None of ours guards a value that a panic leaves unusable.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
