//! Turns Unix signals into messages on a channel.

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use tokio::sync::mpsc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Signal {
    Stop,
    Reload,
    PollNow,
}

/// Listens for the signals that stop the process. A daemon also listens for SIGHUP and SIGUSR1.
///
/// A second stop signal exits at once. That is safe, because the state is designed to survive a crash.
pub fn listen(is_daemon: bool) -> Result<mpsc::UnboundedReceiver<Signal>> {
    let wanted: &[i32] = if is_daemon { &[SIGTERM, SIGINT, SIGHUP, SIGUSR1] } else { &[SIGTERM, SIGINT] };
    let mut signals = signal_hook::iterator::Signals::new(wanted).context("cannot listen for signals")?;
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut stopping = false;
        for number in signals.forever() {
            let signal = match number {
                SIGHUP => Signal::Reload,
                SIGUSR1 => Signal::PollNow,
                _ if stopping => std::process::exit(1),
                _ => {
                    stopping = true;
                    Signal::Stop
                }
            };
            let _ = sender.send(signal);
        }
    });
    Ok(receiver)
}
