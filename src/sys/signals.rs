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

pub fn listen_for_stop() -> Result<mpsc::UnboundedReceiver<Signal>> {
    listen(&[SIGTERM, SIGINT])
}

pub fn listen_as_daemon() -> Result<mpsc::UnboundedReceiver<Signal>> {
    listen(&[SIGTERM, SIGINT, SIGHUP, SIGUSR1])
}

/// A second stop signal exits at once. That is safe, because the state is designed to survive a crash.
fn listen(wanted: &[i32]) -> Result<mpsc::UnboundedReceiver<Signal>> {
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
