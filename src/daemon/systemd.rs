//! What the daemon tells systemd. Under another supervisor, these functions do nothing.

use std::time::Duration;

use sd_notify::NotifyState;

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// This also ends a reload, whether or not the new config was taken.
pub fn ready() {
    notify(&[NotifyState::Ready]);
}

pub fn reloading() {
    match NotifyState::monotonic_usec_now() {
        Ok(now) => notify(&[NotifyState::Reloading, now]),
        Err(_) => notify(&[NotifyState::Reloading]),
    }
}

/// Asks for this much more time to start.
pub fn extend_timeout(more: Duration) {
    notify(&[NotifyState::ExtendTimeoutUsec(more.as_micros().try_into().unwrap_or(u32::MAX))]);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

pub fn status(line: &str) {
    notify(&[NotifyState::Status(line)]);
}

pub fn feed_watchdog() {
    notify(&[NotifyState::Watchdog]);
}

/// Returns how often the watchdog is to be fed, if there is one.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|limit| limit / 3)
}
