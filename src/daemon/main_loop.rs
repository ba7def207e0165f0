//! `iocsync run`. The main loop only answers signals and systemd. The service runs beside it, so that no migration,
//! reload or reconcile can delay a stop or starve the watchdog.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;

use super::service::{Liveness, Service};
use super::{control, systemd};
use crate::config::Config;
use crate::model::HOUR;
use crate::store::lock;
use crate::sys::clock::Clock;
use crate::sys::signals::{self, Signal};

/// While the daemon starts, it asks systemd this often for more time. Upgrading a large store can take minutes.
const START_EXTENSION_INTERVAL: Duration = Duration::from_secs(5);

pub async fn run(config: Arc<Config>, clock: Clock) -> Result<()> {
    let mut signals = signals::listen_as_daemon()?;
    // Signals other than a stop wait here until the service has time for them.
    let (forwarder, mut forwarded) = mpsc::unbounded_channel();
    let mut stop_requested = pin!(async move {
        while let Some(signal) = signals.recv().await.filter(|signal| *signal != Signal::Stop) {
            let _ = forwarder.send(signal);
        }
    });

    let lock = lock::require(&config.state_dir, "run").await?;
    let start = async { Service::start(control::as_owner(&config).await?, clock, &lock).await };
    let mut service = tokio::select! {
        service = start => service?,
        () = &mut stop_requested => return Ok(()),
        never = extend_start_timeout() => match never {},
    };
    systemd::ready();

    let liveness = service.liveness();
    let result = tokio::select! {
        crash = service.run(&mut forwarded) => Err(crash),
        () = stop_requested => Ok(()),
        never = feed_watchdog(liveness) => match never {},
    };
    systemd::stopping();
    tracing::info!("stopping");
    service.stop().await;
    result
}

async fn extend_start_timeout() -> std::convert::Infallible {
    loop {
        tokio::time::sleep(START_EXTENSION_INTERVAL).await;
        systemd::extend_timeout(START_EXTENSION_INTERVAL * 6);
    }
}

async fn feed_watchdog(liveness: Liveness) -> std::convert::Infallible {
    let interval = systemd::watchdog_interval();
    loop {
        if interval.is_some() && liveness.is_alive() {
            systemd::feed_watchdog();
        }
        tokio::time::sleep(interval.unwrap_or(HOUR)).await;
    }
}
