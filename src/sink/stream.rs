//! Feeds a transport from the journal. The sink's position moves only past the events that the transport has taken.
//!
//! A sink reads a change through the filter that it had when the change was made, which is how entering a filter
//! becomes `added`. A stored filter includes the entries of its watchlists, so an edit of that file is an edit of the
//! filter.
//!
//! A load sends the live records to one sink: at its start, after an edit of its filter, or as a replay or a refresh.
//! It reserves a seq for each record. The sink reads the records as they were at that seq and keeps a bookmark, so a
//! load survives a crash and copies nothing. A checkpoint is what a transport remembers between runs.

use std::time::Duration;

use anyhow::anyhow;
use serde_json::value::RawValue;

use super::{Context, Failure, Sink, Step};
use crate::model::{Event, Time};
use crate::store::{Batch, SinkStatus};
use crate::sys::text::printable;

/// How much of an event's key a log line quotes.
const MAX_KEY_CHARS: usize = 100;
const PROBE_INTERVAL: Duration = Duration::from_mins(3);
/// After this many refusals the fault is taken to be the receiver's.
const MAX_REFUSALS_IN_A_ROW: usize = 5;

/// The part of a stream sink that is particular to its destination.
#[async_trait::async_trait]
pub trait Transport: Send {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure>;

    /// Tries the destination without changing it.
    async fn probe(&mut self) -> Result<(), Failure>;

    /// Tries whether the destination is still there, while there is nothing to send.
    async fn probe_while_idle(&mut self) -> Result<(), Failure> {
        self.probe().await
    }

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

    /// Does the work that waits until no event does, such as removing what is out of date.
    async fn on_caught_up(&mut self) -> Result<(), Failure> {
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
    /// The events that were passed over, by index. They are sent next.
    pub postponed: Vec<usize>,
    /// Whether the events were taken without a request, which therefore says nothing about the receiver.
    pub made_no_request: bool,
    /// This is stored in the same transaction as the position.
    pub checkpoint: Option<Box<RawValue>>,
}

pub struct Stream {
    transport: Box<dyn Transport>,
    context: Context,
    /// The size of the next batch. It halves on a failure and doubles on a success, which finds the one refused event
    /// in a batch, and suits a slow receiver.
    limit: usize,
    /// When this process last reached the destination.
    last_contact: Option<Time>,
}

#[async_trait::async_trait]
impl Sink for Stream {
    async fn step(&mut self) -> Result<Step, Failure> {
        let name = self.context.name.clone();
        if self.context.store.read(move |store| store.sink(&name).is_stopped()).await? {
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
        Box::new(Self {
            limit: transport.batch_limit(),
            transport: Box::new(transport),
            context,
            last_contact: None,
        })
    }

    /// The first event was refused. The fault may be its own or the receiver's, so later ones are tried alone. If one
    /// is accepted, the refused ones are set aside. If many are refused, all are kept and the sink backs off.
    async fn look_past_refusal(&mut self, first_reason: String) -> Result<Step, Failure> {
        let name = self.context.name.clone();
        let read = self.context.store.read(move |store| {
            let status = store.sink(&name).get()?.map(|sink| sink.status).unwrap_or_default();
            Ok((store.sink(&name).next_batch(status.events_looked_past + MAX_REFUSALS_IN_A_ROW)?, status))
        });
        let (Some(batch), status) = read.await? else { return Ok(Step::Worked(0)) };
        let mut refused = vec![(0, first_reason.clone())];
        if batch.is_retry() {
            return self.set_aside_first(batch, refused).await;
        }
        // Each attempt looks at least one event further, so a long run of bad events does not stop the sink for good.
        let start = status.events_looked_past.max(1);
        let attempts = (MAX_REFUSALS_IN_A_ROW - 1).saturating_sub(status.refused_in_a_row).max(1);
        let end = batch.events.len().min(start + attempts);
        for index in start..end {
            let event = &batch.events[index];
            // The events of one record must arrive in order.
            if batch.events[..index].iter().any(|earlier| earlier.key == event.key) {
                continue;
            }
            match self.send(std::slice::from_ref(event)).await {
                Err(Failure::Refused(reason)) => refused.push((index, reason)),
                Ok(receipt) if receipt.made_no_request => {}
                sent => {
                    let postponed =
                        (0..index).filter(|it| refused.iter().all(|(other, _)| other != it)).collect();
                    let receipt = Receipt { taken: Some(index + 1), refused, postponed, ..sent? };
                    return Ok(Step::Worked(self.commit(batch, receipt).await?));
                }
            }
        }
        if status.refused_in_a_row + refused.len() < MAX_REFUSALS_IN_A_ROW {
            return self.set_aside_first(batch, refused).await;
        }
        let update = move |status: &mut SinkStatus, _| {
            status.refused_in_a_row = MAX_REFUSALS_IN_A_ROW;
            status.events_looked_past = end;
        };
        self.context.write(move |sink| sink.update_status(update)).await?;
        Err(anyhow!("the receiver refuses every event, so they are kept and tried again: {first_reason}")
            .into())
    }

    /// Sets aside the events at the start of the batch, up to the first that has not been refused.
    async fn set_aside_first(
        &mut self,
        batch: Batch,
        mut refused: Vec<(usize, String)>,
    ) -> Result<Step, Failure> {
        let taken = refused.iter().enumerate().take_while(|(position, (index, _))| position == index).count();
        refused.truncate(taken);
        let receipt = Receipt { taken: Some(taken), refused, ..Receipt::default() };
        Ok(Step::Worked(self.commit(batch, receipt).await?))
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
        if sent.as_ref().is_ok_and(|receipt| !receipt.made_no_request) && !events.is_empty() {
            self.last_contact = Some(self.context.clock.now());
        }
        self.limit = match sent {
            Ok(_) => (self.limit * 2).min(self.transport.batch_limit()),
            Err(_) => (events.len() / 2).max(1),
        };
        sent
    }

    /// Moves the position past what was taken, and returns how many events were delivered.
    async fn commit(&mut self, mut batch: Batch, mut receipt: Receipt) -> anyhow::Result<u64> {
        if let Some(taken) = receipt.taken {
            batch.truncate(taken);
        }
        for (index, reason) in &receipt.refused {
            let key = batch.events.get(*index).map(|event| printable(&event.key, MAX_KEY_CHARS));
            tracing::warn!(sink = self.context.name, key, "an event was refused and set aside: {reason}");
        }
        let new_refusals = if batch.is_retry() { 0 } else { receipt.refused.len() };
        // A postponed event is stored like a refused one, and queued again at once.
        receipt.refused.extend(receipt.postponed.iter().map(|index| (*index, "it waits to be sent".into())));
        let delivered = batch.passed_over + batch.events.len().saturating_sub(receipt.refused.len()) as u64;
        let keeps_state = self.transport.keeps_state();
        let committed = self.context.write(move |sink| {
            sink.advance(&batch, &receipt.refused)?;
            for index in &receipt.postponed {
                sink.retry_one(batch.events[*index].seq)?;
            }
            if keeps_state {
                sink.supersede_refused(&batch.events)?;
            }
            if let Some(checkpoint) = receipt.checkpoint {
                sink.set_checkpoint(&checkpoint)?;
            }
            sink.update_status(|status, now| {
                status.delivered += delivered;
                status.refused_in_a_row += new_refusals;
                status.events_looked_past = 0;
                if delivered > 0 {
                    status.last_success = Some(now);
                }
                if delivered > 0 && !receipt.made_no_request {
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
        self.transport.on_caught_up().await?;
        self.probe_if_idle().await?;
        Ok(Step::CaughtUp)
    }

    /// A receiver that dies while there is nothing to send would otherwise seem well.
    async fn probe_if_idle(&mut self) -> Result<(), Failure> {
        let now = self.context.clock.now();
        if self.last_contact.is_some_and(|last| (last..last + PROBE_INTERVAL).contains(&now)) {
            return Ok(());
        }
        self.transport.probe_while_idle().await?;
        self.context.write(|sink| sink.update_status(|status, now| status.last_probe = Some(now))).await?;
        self.last_contact = Some(now);
        Ok(())
    }
}

/// Queues the live records again, for a destination that has lost them. `what` names what is gone.
pub async fn reload(context: &Context, what: &str) -> anyhow::Result<()> {
    tracing::warn!(sink = context.name, "{what} is gone; sending the live records again");
    context.write(|sink| sink.send_live_records()).await?;
    Ok(())
}
