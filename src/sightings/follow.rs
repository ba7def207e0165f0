//! Runs the listeners, the tracker and the announcer: continuously for the daemon, and once for `once`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Settings;
use super::announce::Announcer;
use super::listener::{Inbox, listen};
use super::tracker::{Step, Tracker};
use crate::model::Time;
use crate::protect::SharedProtection;
use crate::store::Store;
use crate::store::sightings::{Database, Gone, SetAside};
use crate::sys::blocking;
use crate::sys::clock::Clock;

const READ_INTERVAL: Duration = Duration::from_millis(200);
/// The journal gets one batch of sightings this often at most, so a flood of hits cannot crowd out a poll.
const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// A log that is written faster than it is read has no end, so a command waits for no more steps than this.
const MAX_STEPS_FOR_COMMAND: usize = 100;

#[derive(Clone)]
pub struct Context {
    pub logs: Arc<BTreeMap<String, Settings>>,
    pub sources: Vec<String>,
    pub store: Store,
    pub clock: Clock,
    pub protection: SharedProtection,
}

/// Asks the daemon to read its logs to their ends now.
#[derive(Clone)]
pub struct Handle {
    requests: mpsc::Sender<oneshot::Sender<()>>,
    announcer: Arc<Mutex<Announcer>>,
}

impl Handle {
    /// Returns once every sighting so far has been journalled.
    pub async fn catch_up(&self) -> Result<()> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.requests.send(sender).await;
        // If the logs cannot be read, the status says why.
        let _ = receiver.await;
        announce_all(&mut *self.announcer.lock().await).await
    }
}

/// Returns a task that follows the logs until `stop`, and a handle on that task.
pub fn follow(context: Context, stop: CancellationToken) -> (Handle, impl Future<Output = ()>) {
    let (sender, requests) = mpsc::channel(1);
    let announcer = Arc::new(Mutex::new(Announcer::new(&context)));
    let handle = Handle { requests: sender, announcer: announcer.clone() };
    let task = async move {
        let mut listeners = JoinSet::new();
        let mut inboxes = BTreeMap::new();
        for (name, settings) in context.logs.iter() {
            if let Some(endpoint) = settings.listen {
                let inbox: &mut Inbox = inboxes.entry(name.clone()).or_default();
                listeners.spawn(listen(endpoint, settings.clone(), inbox.clone()));
            }
        }
        tokio::select! {
            () = keep_tracking(&context, &inboxes, requests, &stop) => {}
            () = keep_announcing(&announcer, &context.clock) => {}
        }
        listeners.shutdown().await;
    };
    (handle, task)
}

/// Reads the files to their ends, and journals every sighting.
pub async fn read_once(context: Context) -> Result<()> {
    let mut announcer = Announcer::new(&context);
    let mut may_retry = true;
    loop {
        let context = context.clone();
        let read = blocking(move || {
            let mut tracker = Tracker::open(context, None)?;
            let mut step = Step::HasMore;
            while step == Step::HasMore {
                step = tracker.step()?;
            }
            tracker.save().map(|()| step)
        });
        match read.await {
            Err(error) if error.is::<Gone>() && std::mem::take(&mut may_retry) => continue,
            step => {
                let is_done = step? == Step::Done;
                while announcer.announce(Time::MAX).await? {}
                if is_done {
                    return Ok(());
                }
            }
        }
    }
}

/// Forgets what is older than the config allows, and the contacts of logs that have left it.
pub async fn prune(context: Context) -> Result<()> {
    let prune = move || {
        let now = context.clock.now();
        SetAside::prune(context.store.folder(), now);
        let Some(mut database) = Database::existing_to_change(context.store.folder())? else { return Ok(()) };
        database.write(|activity| {
            let mut kept_from = BTreeMap::new();
            for (name, log) in context.logs.iter() {
                let from = if log.remember().is_zero() { Time::MAX } else { now - log.remember() };
                kept_from.extend(log.renamed_from.iter().chain([name]).map(|name| (name.as_str(), from)));
            }
            activity.forget_contacts_but(&kept_from)?;
            activity.prune(now)
        })
    };
    blocking(prune).await.or_else(|error| if error.is::<Gone>() { Ok(()) } else { Err(error) })
}

async fn announce_all(announcer: &mut Announcer) -> Result<()> {
    for _ in 0..MAX_STEPS_FOR_COMMAND {
        if !announcer.announce(Time::MAX).await? {
            break;
        }
    }
    Ok(())
}

async fn keep_announcing(announcer: &Mutex<Announcer>, clock: &Clock) {
    loop {
        sleep(ANNOUNCE_INTERVAL).await;
        let announced = announcer.lock().await.announce(clock.now()).await;
        if let Err(error) = announced {
            tracing::error!("cannot send the sightings: {error:#}");
            sleep(RETRY_DELAY).await;
        }
    }
}

async fn keep_tracking(
    context: &Context,
    inboxes: &BTreeMap<String, Inbox>,
    mut requests: mpsc::Receiver<oneshot::Sender<()>>,
    stop: &CancellationToken,
) {
    while let Err(error) = track(context, inboxes, &mut requests, stop).await {
        tracing::error!("cannot follow the logs: {error:#}");
        let _ = requests.try_recv();
        let delay = if error.is::<Gone>() { READ_INTERVAL } else { RETRY_DELAY };
        if stop.run_until_cancelled(sleep(delay)).await.is_none() {
            return;
        }
    }
}

async fn track(
    context: &Context,
    inboxes: &BTreeMap<String, Inbox>,
    requests: &mut mpsc::Receiver<oneshot::Sender<()>>,
    stop: &CancellationToken,
) -> Result<()> {
    let (context, inboxes) = (context.clone(), inboxes.clone());
    let mut tracker = blocking(move || Tracker::open(context, Some(&inboxes))).await?;
    let mut wait = Duration::ZERO;
    loop {
        let request = tokio::select! {
            biased;
            () = stop.cancelled() => None,
            Some(request) = requests.recv() => Some(request),
            () = sleep(wait) => None,
        };
        let is_stopping = stop.is_cancelled();
        let is_requested = request.is_some();
        let has_more;
        (tracker, has_more) = blocking(move || match work(&mut tracker, is_requested, is_stopping) {
            Ok(has_more) => Ok((tracker, has_more)),
            Err(error) => {
                tracker.count_unsaved_as_dropped();
                Err(error)
            }
        })
        .await?;
        drop(request);
        if is_stopping {
            return Ok(());
        }
        wait = if has_more { Duration::ZERO } else { READ_INTERVAL };
    }
}

/// Returns whether any log may have more lines. This blocks.
fn work(tracker: &mut Tracker, is_requested: bool, is_stopping: bool) -> Result<bool> {
    let mut has_more = tracker.step()? == Step::HasMore;
    for _ in 0..if is_requested { MAX_STEPS_FOR_COMMAND } else { 0 } {
        has_more = has_more && tracker.step()? == Step::HasMore;
    }
    if is_requested || is_stopping {
        tracker.save()?;
    }
    Ok(has_more)
}
