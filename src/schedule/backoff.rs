//! Exponential backoff with jitter. Requests, polls and deliveries all use this retry policy.

use std::time::Duration;

/// This keeps the multiplier from overflowing.
const MAX_DOUBLINGS: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    /// The delay after the first failure, before jitter.
    pub first: Duration,
    /// The cap on the delay.
    pub longest: Duration,
}

impl Backoff {
    /// Returns the delay after `failures` consecutive failures. The delay doubles with each failure.
    /// `jitter`, from 0 to 1, scales the delay to between half and all of that, so that clients do not retry in step.
    pub fn delay(self, failures: u32, jitter: f64) -> Duration {
        let doublings = failures.saturating_sub(1).min(MAX_DOUBLINGS);
        let doubled = self.first.saturating_mul(1 << doublings);
        doubled.min(self.longest).mul_f64(0.5 + jitter / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_its_limit_with_jitter() {
        let backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(60) };
        for (failures, full) in [(1, 2.0), (2, 4.0), (5, 32.0), (6, 60.0), (u32::MAX, 60.0)] {
            let delays = [0.0, 0.5, 1.0].map(|jitter| backoff.delay(failures, jitter).as_secs_f64());
            assert_eq!(delays, [full * 0.5, full * 0.75, full]);
        }
    }
}
