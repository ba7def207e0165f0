//! Tests of the delivery loop's timing, on a paused clock.

use super::*;
use crate::model::Filter;
use crate::sink::RunMode;
use crate::store::{SinkHandle, SinkKind, Store};
use crate::sys::clock;

/// A sink that has nothing to deliver, and takes its time.
struct Slow {
    waiting: Duration,
    stepping: Duration,
}

#[async_trait::async_trait]
impl Sink for Slow {
    async fn wait_for_turn(&mut self) {
        tokio::time::sleep(self.waiting).await;
    }

    async fn step(&mut self) -> Result<Step, Failure> {
        tokio::time::sleep(self.stepping).await;
        Ok(Step::CaughtUp)
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// Returns the error with which the sink is drained, with a timeout of an hour.
async fn drain(sink: Slow) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let context = Context {
        name: "list".into(),
        store: SinkHandle::new(&Store::create(folder.path()).await.unwrap(), "list"),
        clock: clock::system(),
        protection: Default::default(),
        guard: Default::default(),
        filter: Filter::default(),
        refresh: None,
        sources: Vec::new(),
        digest: String::new(),
        mode: RunMode::Command,
    };
    context.write(|sink| sink.register("blocklist", SinkKind::List, &Default::default())).await.unwrap();
    let mut worker = Worker { context, sink: Box::new(sink), failures: 0, health: Health::NotRecorded };
    worker.drain(HOUR, &CancellationToken::new()).await.error
}

#[tokio::test(start_paused = true)]
async fn a_slow_step_times_out_but_waiting_for_a_turn_does_not() {
    assert_eq!(drain(Slow { waiting: HOUR * 2, stepping: Duration::ZERO }).await, None);
    let error = drain(Slow { waiting: Duration::ZERO, stepping: HOUR * 2 }).await;
    assert_eq!(error.as_deref(), Some("timed out: no progress for 1h"));
}

#[tokio::test(start_paused = true)]
async fn changes_in_a_row_are_waited_out_but_not_for_ever() {
    let gap = Duration::from_millis(50);
    for (changes, expected) in [(5, gap * 4 + gap * 3), (1000, LONGEST_SETTLING)] {
        let notifier = Notifier::default();
        let mut receiver = notifier.0.subscribe();
        let sender = notifier.clone();
        tokio::spawn(async move {
            for _ in 0..changes {
                sender.notify_sinks();
                tokio::time::sleep(gap).await;
            }
        });
        let started = tokio::time::Instant::now();
        settled_changes(&mut receiver, Some(gap * 3)).await;
        assert_eq!(started.elapsed(), expected);
    }
}
