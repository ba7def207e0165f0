//! The machine we run on: its clock, files, processes and trust store.

pub mod atomic;
pub mod child;
pub mod clock;
pub mod memory;
pub mod net;
pub mod path;
pub mod signals;
pub mod text;
pub mod user;

use std::any::Any;

type Outcome = Box<dyn Any + Send>;

/// Runs blocking work off the async runtime.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    // Without the boxes, each caller would get its own copy of tokio's task machinery: megabytes in all.
    let outcome = run_boxed(Box::new(move || Box::new(work()))).await;
    *outcome.downcast().unwrap_or_else(|_| unreachable!("it is what `work` returned"))
}

async fn run_boxed(work: Box<dyn FnOnce() -> Outcome + Send>) -> Outcome {
    match tokio::task::spawn_blocking(work).await {
        Ok(outcome) => outcome,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(_) => std::future::pending().await,
        },
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}
