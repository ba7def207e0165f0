//! The one retry policy, for requests, polls and deliveries alike.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The wait after `failures` in a row: it doubles, and lands anywhere in its upper half so that a fleet spreads out.
    pub fn delay(self, failures: u32, jitter: f64) -> Duration {
        let doubled = self.first.saturating_mul(1 << failures.saturating_sub(1).min(20));
        doubled.min(self.longest).mul_f64(0.5 + jitter / 2.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_its_limit_with_jitter() {
        let backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(60) };
        for (failures, most) in [(1, 2.0), (2, 4.0), (5, 32.0), (6, 60.0), (u32::MAX, 60.0)] {
            let delays = [0.0, 0.5, 1.0].map(|jitter| backoff.delay(failures, jitter).as_secs_f64());
            assert_eq!(delays, [most * 0.5, most * 0.75, most]);
        }
    }
}
