//! `/webhooks/SOURCE`. The payload is undocumented, so a delivery is only ever a reason to poll.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use aws_lc_rs::hmac;
use axum::Extension;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::StatusCode;
use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use tokio::time::Instant;

use super::settings::Webhook;
use super::{Caller, HttpError, Waker};
use crate::model::MINUTE;

pub struct Receiver {
    key: hmac::Key,
    header: String,
    min_interval: Duration,
    wake: Waker,
    /// When each source was last woken, or is about to be.
    woken: Mutex<BTreeMap<String, Instant>>,
}

impl Receiver {
    /// This blocks.
    pub fn load(settings: &Webhook, wake: Waker) -> anyhow::Result<Self> {
        Ok(Self {
            key: hmac::Key::new(
                hmac::HMAC_SHA256,
                settings.secret.read_blocking()?.expose_secret().as_bytes(),
            ),
            header: settings.header.clone().unwrap_or("x-threatcluster-signature".into()),
            min_interval: settings.min_interval.map_or(MINUTE, |period| period.0),
            wake,
            woken: Mutex::default(),
        })
    }

    fn is_signed(&self, signature: &str, body: &[u8]) -> bool {
        let signature = signature.trim().trim_start_matches("sha256=");
        let readings = [hex::decode(signature).ok(), BASE64_STANDARD.decode(signature).ok()];
        readings.iter().flatten().any(|tag| hmac::verify(&self.key, body, tag).is_ok())
    }

    /// Deliveries that come too soon share one later poll, so none is lost and a flood costs nothing more.
    fn schedule(&self, source: String) {
        let (mut woken, now) = (self.woken.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        let at = match woken.get(&source) {
            Some(pending) if *pending > now => return,
            last => last.map_or(now, |last| now.max(*last + self.min_interval)),
        };
        woken.insert(source.clone(), at);
        let wake = self.wake.clone();
        tokio::spawn(async move {
            tokio::time::sleep_until(at).await;
            wake(&source);
        });
    }
}

pub async fn receive(
    Extension(caller): Extension<Caller>,
    Path(source): Path<String>,
    body: Bytes,
) -> Result<StatusCode, HttpError> {
    let receiver = caller.site.webhook.as_ref().ok_or(HttpError::NOT_FOUND)?;
    if !caller.header(receiver.header.as_str()).is_some_and(|signature| receiver.is_signed(signature, &body))
    {
        return Err(HttpError(StatusCode::FORBIDDEN, "the signature is missing or wrong"));
    }
    caller.site.setup.sources.get(&source).ok_or(HttpError::NOT_FOUND)?;
    receiver.schedule(source);
    Ok(StatusCode::ACCEPTED)
}
