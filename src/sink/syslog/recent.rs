//! A receiver that stops may drop what it has read and not yet stored. So what was sent just before a failure goes again.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const WINDOW: Duration = Duration::from_secs(10);
const MOST_MESSAGES: usize = 2000;

#[derive(Default)]
pub struct Recent {
    sent: VecDeque<(Instant, String)>,
    /// To go ahead of the next batch.
    pub owed: Vec<String>,
}

impl Recent {
    /// Notes a batch that was sent, or with `None` a failure.
    pub fn note(&mut self, sent: Option<Vec<String>>) {
        let now = Instant::now();
        self.sent.retain(|(at, _)| now - *at < WINDOW);
        match sent {
            Some(messages) => {
                self.sent.extend(self.owed.drain(..).chain(messages).map(|message| (now, message)))
            }
            None => self.owed.extend(self.sent.drain(..).map(|(_, message)| message)),
        }
        self.sent.drain(..self.sent.len().saturating_sub(MOST_MESSAGES));
    }
}
