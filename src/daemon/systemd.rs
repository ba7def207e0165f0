//! What the daemon tells systemd. All of it does nothing under another supervisor.

use std::time::Duration;

use sd_notify::NotifyState;

fn tell(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

/// Also ends a reload, whether or not the new config was taken.
pub fn ready() {
    tell(&[NotifyState::Ready]);
}

pub fn reloading() {
    tell(
        &[NotifyState::Reloading]
            .into_iter()
            .chain(NotifyState::monotonic_usec_now().ok())
            .collect::<Vec<_>>(),
    );
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

pub fn status(line: &str) {
    tell(&[NotifyState::Status(line)]);
}

pub fn feed_watchdog() {
    tell(&[NotifyState::Watchdog]);
}

/// How often the watchdog is to be fed, if there is one.
pub fn watchdog_interval() -> Option<Duration> {
    sd_notify::watchdog_enabled().map(|limit| limit / 3)
}
