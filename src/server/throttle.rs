//! Slows down the guessing of passwords and tokens.
//!
//! Only different wrong guesses count, and each user name has its own count. So a device with an old password locks
//! nobody out, even if they share the address of a proxy.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sys::locked;

const FREE_GUESSES: usize = 5;
/// The wait doubles with each further guess, from one second to 2^6 seconds.
const MAX_DOUBLINGS: usize = 6;
const FORGOTTEN_AFTER: Duration = Duration::from_hours(1);
const MAX_GUESSERS: usize = 10_000;

#[derive(Default)]
pub struct Throttle(Mutex<BTreeMap<Guesser, Guesses>>);

/// An address, and what it tries: one user's password, or a token.
type Guesser = (IpAddr, String);

struct Guesses {
    /// The digests of the latest wrong guesses.
    wrong: Vec<Vec<u8>>,
    last: Instant,
}

impl Guesses {
    fn wait(&self) -> Duration {
        let doublings = self.wrong.len().checked_sub(FREE_GUESSES);
        doublings.map_or(Duration::ZERO, |doublings| Duration::from_secs(1 << doublings))
    }
}

impl Throttle {
    /// Notes a guess, and returns whether its sender may be told if it is right.
    pub fn admit(&self, peer: IpAddr, user: &str, digest: &[u8], is_right: bool, now: Instant) -> bool {
        let guesser = (network_of(peer), user.to_owned());
        let mut all = locked(&self.0);
        let is_recent = |guesses: &Guesses| now - guesses.last < FORGOTTEN_AFTER;
        if all.get(&guesser).is_some_and(|guesses| now - guesses.last < guesses.wait()) {
            return false;
        }
        if is_right {
            return true;
        }
        if all.len() >= MAX_GUESSERS {
            all.retain(|_, guesses| is_recent(guesses));
        }
        if all.len() >= MAX_GUESSERS {
            all.pop_first();
        }
        let guesses = all.entry(guesser).or_insert(Guesses { wrong: Vec::new(), last: now });
        if !is_recent(guesses) {
            guesses.wrong.clear();
        }
        if !guesses.wrong.iter().any(|known| known == digest) {
            guesses.wrong.insert(0, digest.into());
            guesses.wrong.truncate(FREE_GUESSES + MAX_DOUBLINGS);
            guesses.last = now;
        }
        true
    }
}

/// One machine may have a whole IPv6 /64.
fn network_of(peer: IpAddr) -> IpAddr {
    match peer {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        IpAddr::V4(_) => peer,
    }
}

#[cfg(test)]
#[test]
fn different_guesses_are_slowed_and_a_repeated_one_is_not() {
    let (throttle, start) = (Throttle::default(), Instant::now());
    let admit = |user, guess: u32, is_right, second: u32| {
        let now = start + Duration::from_secs(second.into());
        throttle.admit([192, 0, 2, 1].into(), user, &guess.to_be_bytes(), is_right, now)
    };
    assert!((0..100).all(|_| admit("stale", 1, false, 0)));
    let answered = Vec::from_iter((0..200).filter(|second| admit("desk", *second, false, *second)));
    assert_eq!(answered, [0, 1, 2, 3, 4, 5, 7, 11, 19, 35, 67, 131, 195]);
    assert!(
        !admit("desk", 999, true, 200) && admit("other", 999, true, 200) && admit("desk", 999, true, 260)
    );
}
