//! Feeds a transport from the journal, and moves the sink's position only past what the transport has taken.

use serde_json::value::RawValue;

use super::{Context, Failure, Sink, Step};
use crate::model::Event;
use crate::sys::text::printable;

#[async_trait::async_trait]
pub trait Transport: Send {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure>;

    /// Tries the destination without changing it.
    async fn probe(&mut self) -> Result<(), Failure>;

    fn batch_limit(&self) -> usize {
        1000
    }

    /// Whether the destination holds only each record's latest state.
    fn keeps_state(&self) -> bool {
        false
    }

    /// Makes the destination ready, before each step.
    async fn prepare(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// Housekeeping, once it has caught up.
    async fn tidy(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

#[derive(Debug, Default)]
pub struct Receipt {
    /// Set if it took only this many of the events, from the first on.
    pub only: Option<usize>,
    /// The events that will never be accepted, by index, with the reason.
    pub refused: Vec<(usize, String)>,
    /// Stored in the same transaction as the position.
    pub checkpoint: Option<Box<RawValue>>,
}

pub struct Stream<T> {
    transport: T,
    context: Context,
    /// Halves on a failure and doubles on a success, which finds a refused event and suits a slow receiver.
    limit: usize,
}

impl<T: Transport + 'static> Stream<T> {
    pub fn open(transport: T, context: Context) -> Box<dyn Sink> {
        Box::new(Self { limit: transport.batch_limit(), transport, context })
    }
}

#[async_trait::async_trait]
impl<T: Transport> Sink for Stream<T> {
    async fn step(&mut self) -> Result<Step, Failure> {
        self.transport.prepare().await?;
        let (store, name, limit) = (self.context.store.clone(), self.context.name.clone(), self.limit);
        let Some(mut batch) = store.read(move |store| store.next_batch(&name, limit)).await? else {
            return self.idle().await;
        };
        let sent = if batch.events.is_empty() {
            Ok(Receipt::default())
        } else {
            self.transport.send(&batch.events).await
        };
        self.limit = if sent.is_ok() {
            (limit * 2).min(self.transport.batch_limit())
        } else {
            (batch.events.len() / 2).max(1)
        };
        let receipt = match sent {
            Err(Failure::Refused(_)) if batch.events.len() > 1 => return Ok(Step::Worked(0)),
            Err(Failure::Refused(reason)) => Receipt { refused: vec![(0, reason)], ..Receipt::default() },
            sent => sent?,
        };
        if let Some(taken) = receipt.only.filter(|taken| *taken < batch.events.len()) {
            batch.end = batch.end.map(|_| batch.events[taken].seq - 1);
            batch.events.truncate(taken);
        }

        let (sink, keeps_state) = (self.context.name.clone(), self.transport.keeps_state());
        for (index, reason) in &receipt.refused {
            let key = batch.events.get(*index).map(|event| printable(&event.key, 100));
            tracing::warn!(sink, key, "an event was refused and set aside: {reason}");
        }
        let delivered = batch.events.len().saturating_sub(receipt.refused.len()) as u64;
        let committed = store.write(move |tx| {
            tx.advance(&sink, &batch, &receipt.refused)?;
            if keeps_state {
                tx.supersede_refusals(&sink, &batch.events)?;
            }
            receipt.checkpoint.map(|checkpoint| tx.set_checkpoint(&sink, &checkpoint)).transpose()?;
            tx.update_sink_status(&sink, |status, now| {
                status.delivered += delivered;
                status.last_success = (delivered > 0).then_some(now).or(status.last_success);
            })
        });
        committed.await?;
        Ok(Step::Worked(delivered))
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        self.transport.probe().await
    }
}

impl<T: Transport> Stream<T> {
    async fn idle(&mut self) -> Result<Step, Failure> {
        if let Some(every) = self.context.refresh {
            let name = self.context.name.clone();
            if self.context.store.write(move |tx| tx.refresh_if_due(&name, every)).await? > 0 {
                return Ok(Step::Worked(0));
            }
        }
        self.transport.tidy().await?;
        Ok(Step::CaughtUp)
    }
}

/// Queues the live records again, for a destination that has lost them.
pub async fn reload(context: &Context, what: &str) -> anyhow::Result<()> {
    let sink = context.name.clone();
    tracing::warn!(sink, "{what} is gone; sending the live records again");
    context.store.write(move |tx| tx.send_live_records(&sink).map(drop)).await
}
