//! Remembers recent messages, so that they can be sent again after a failure. A receiver that stops may lose the
//! messages that it has read but not yet stored.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const MAX_AGE: Duration = Duration::from_secs(10);
const MAX_MESSAGES: usize = 2000;

struct SentMessage {
    sent_at: Instant,
    text: String,
}

#[derive(Default)]
pub struct ResendBuffer {
    /// The recently sent messages, oldest first.
    sent: VecDeque<SentMessage>,
    pending: Vec<String>,
}

impl ResendBuffer {
    /// Returns the messages to send again before the next batch.
    pub fn pending(&self) -> &[String] {
        &self.pending
    }

    /// Records that the pending messages and `messages` were sent.
    pub fn record_sent(&mut self, messages: Vec<String>) {
        let now = Instant::now();
        self.forget_old_messages(now);
        for text in self.pending.drain(..).chain(messages) {
            self.sent.push_back(SentMessage { sent_at: now, text });
        }
        let excess = self.sent.len().saturating_sub(MAX_MESSAGES);
        self.sent.drain(..excess);
    }

    /// Marks the recently sent messages as pending.
    pub fn record_failure(&mut self) {
        self.forget_old_messages(Instant::now());
        self.pending.extend(self.sent.drain(..).map(|message| message.text));
    }

    fn forget_old_messages(&mut self, now: Instant) {
        self.sent.retain(|message| now - message.sent_at < MAX_AGE);
    }
}
