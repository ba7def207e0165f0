//! Feeds a transport from the journal. The sink's position moves only past the events that the transport has taken.

use anyhow::anyhow;
use serde_json::value::RawValue;

use super::{Context, Failure, Sink, Step};
use crate::model::Event;
use crate::store::{Batch, SinkStatus};
use crate::sys::text::printable;

/// How much of an event's key a log line quotes.
const MAX_KEY_CHARS: usize = 100;
/// After this many refusals the fault is taken to be the receiver's.
const MAX_REFUSALS_IN_A_ROW: usize = 5;

/// The part of a stream sink that is particular to its destination.
#[async_trait::async_trait]
pub trait Transport: Send {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure>;

    /// Tries the destination without changing it.
    async fn probe(&mut self) -> Result<(), Failure>;

    /// Returns the most events that one call of [`Self::send`] may be given.
    fn batch_limit(&self) -> usize {
        1000
    }

    /// Whether the destination holds only each record's latest state.
    fn keeps_state(&self) -> bool {
        false
    }

    /// Makes the destination ready. This is called before each step.
    async fn prepare(&mut self) -> Result<(), Failure> {
        Ok(())
    }

    /// Removes what is out of date from the destination. This is called whenever the sink has caught up.
    async fn clean_up(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

/// What a transport did with a batch.
#[derive(Debug, Default)]
pub struct Receipt {
    /// This is set if the transport took only this many of the events, from the first on.
    pub taken: Option<usize>,
    /// The events that will never be accepted, by index, each with the reason.
    pub refused: Vec<(usize, String)>,
    /// This is stored in the same transaction as the position.
    pub checkpoint: Option<Box<RawValue>>,
}

pub struct Stream {
    transport: Box<dyn Transport>,
    context: Context,
    /// The size of the next batch. It halves on a failure and doubles on a success, which finds the one refused event
    /// in a batch, and suits a slow receiver.
    limit: usize,
}

#[async_trait::async_trait]
impl Sink for Stream {
    async fn step(&mut self) -> Result<Step, Failure> {
        if self.context.control().await?.is_stopped() {
            return Ok(Step::CaughtUp);
        }
        self.transport.prepare().await?;
        let name = self.context.name.clone();
        let limit = self.limit;
        let Some(batch) = self.context.store.read(move |store| store.sink(&name).next_batch(limit)).await?
        else {
            return self.when_caught_up().await;
        };
        let receipt = match self.send(&batch.events).await {
            // The next, smaller batch will come closer to the event that was refused.
            Err(Failure::Refused(_)) if batch.events.len() > 1 => return Ok(Step::Worked(0)),
            Err(Failure::Refused(reason)) => return self.look_past_refusal(reason).await,
            sent => sent?,
        };
        Ok(Step::Worked(self.commit(batch, receipt).await?))
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        self.transport.probe().await
    }
}

impl Stream {
    pub fn open(transport: impl Transport + 'static, context: Context) -> Box<dyn Sink> {
        Box::new(Self { limit: transport.batch_limit(), transport: Box::new(transport), context })
    }

    /// The first event was refused. The fault may be its own or the receiver's, so the next ones are tried alone. If one
    /// is accepted, those before it are set aside. If many are refused, all are kept and the sink backs off.
    async fn look_past_refusal(&mut self, first_reason: String) -> Result<Step, Failure> {
        let name = self.context.name.clone();
        let read = self.context.store.read(move |store| {
            let status = store.sink(&name).get()?.map(|sink| sink.status).unwrap_or_default();
            Ok((store.sink(&name).next_batch(status.refused_at_head + MAX_REFUSALS_IN_A_ROW)?, status))
        });
        let (Some(batch), status) = read.await? else { return Ok(Step::Worked(0)) };
        // Each attempt looks one event further, so a long run of bad events does not stop the sink for good.
        let tried_before = status.refused_at_head.min(batch.events.len());
        let mut reasons = vec![first_reason.clone(); tried_before.max(1)];
        let attempts = (MAX_REFUSALS_IN_A_ROW - 1).saturating_sub(status.refused_in_a_row).max(1);
        for event in batch.events.iter().skip(reasons.len()).take(attempts) {
            match self.send(std::slice::from_ref(event)).await {
                Err(Failure::Refused(reason)) => reasons.push(reason),
                sent => {
                    let taken = Some(reasons.len() + 1);
                    let receipt =
                        Receipt { taken, refused: reasons.into_iter().enumerate().collect(), ..sent? };
                    return Ok(Step::Worked(self.commit(batch, receipt).await?));
                }
            }
        }
        let in_a_row = status.refused_in_a_row + reasons.len() - tried_before;
        if in_a_row < MAX_REFUSALS_IN_A_ROW {
            let taken = Some(reasons.len());
            let receipt =
                Receipt { taken, refused: reasons.into_iter().enumerate().collect(), checkpoint: None };
            return Ok(Step::Worked(self.commit(batch, receipt).await?));
        }
        let update = move |status: &mut SinkStatus, _| {
            (status.refused_in_a_row, status.refused_at_head) = (in_a_row, reasons.len())
        };
        self.context.write(move |sink| sink.update_status(update)).await?;
        Err(anyhow!("the receiver refuses every event, so they are kept and tried again: {first_reason}")
            .into())
    }

    /// Sends the events, and sets the size of the next batch.
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let sent = if events.is_empty() { Ok(Receipt::default()) } else { self.transport.send(events).await };
        let sent = sent.and_then(|receipt| match &receipt.refused[..] {
            [(_, reason), ..] if receipt.refused.len() == events.len() => {
                Err(Failure::Refused(reason.clone()))
            }
            _ => Ok(receipt),
        });
        self.limit = match sent {
            Ok(_) => (self.limit * 2).min(self.transport.batch_limit()),
            Err(_) => (events.len() / 2).max(1),
        };
        sent
    }

    /// Moves the position past what was taken, and returns how many events were delivered.
    async fn commit(&mut self, mut batch: Batch, receipt: Receipt) -> anyhow::Result<u64> {
        if let Some(taken) = receipt.taken {
            batch.truncate(taken);
        }
        for (index, reason) in &receipt.refused {
            let key = batch.events.get(*index).map(|event| printable(&event.key, MAX_KEY_CHARS));
            tracing::warn!(sink = self.context.name, key, "an event was refused and set aside: {reason}");
        }
        let delivered = batch.passed_over + batch.events.len().saturating_sub(receipt.refused.len()) as u64;
        let keeps_state = self.transport.keeps_state();
        let committed = self.context.write(move |sink| {
            sink.advance(&batch, &receipt.refused)?;
            if keeps_state {
                sink.supersede_refused(&batch.events)?;
            }
            if let Some(checkpoint) = receipt.checkpoint {
                sink.set_checkpoint(&checkpoint)?;
            }
            sink.update_status(|status, now| {
                status.delivered += delivered;
                status.refused_in_a_row += receipt.refused.len();
                status.refused_at_head = 0;
                if delivered > 0 {
                    status.last_success = Some(now);
                    status.refused_in_a_row = 0;
                }
            })
        });
        committed.await?;
        Ok(delivered)
    }

    async fn when_caught_up(&mut self) -> Result<Step, Failure> {
        if let Some(every) = self.context.refresh
            && self.context.write(move |sink| sink.refresh_if_due(every)).await? > 0
        {
            return Ok(Step::Worked(0));
        }
        self.transport.clean_up().await?;
        Ok(Step::CaughtUp)
    }
}

/// Queues the live records again, for a destination that has lost them. `what` names what is gone.
pub async fn reload(context: &Context, what: &str) -> anyhow::Result<()> {
    tracing::warn!(sink = context.name, "{what} is gone; sending the live records again");
    context.write(|sink| sink.send_live_records()).await?;
    Ok(())
}
