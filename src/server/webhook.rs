//! Receives the service's webhooks at `/webhooks/SOURCE`. The payload is undocumented, so a delivery only triggers a
//! poll of the source.

use std::collections::BTreeMap;
use std::sync::Mutex;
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
use super::{HttpError, PollTrigger, RequestContext};
use crate::model::MINUTE;
use crate::sys::locked;

const DEFAULT_SIGNATURE_HEADER: &str = "x-threatcluster-signature";
const DEFAULT_MIN_INTERVAL: Duration = MINUTE;

pub struct Receiver {
    key: hmac::Key,
    signature_header: String,
    min_interval: Duration,
    trigger_poll: PollTrigger,
    /// The time of each source's latest triggered poll. A time in the future means that the poll is still pending.
    poll_times: Mutex<BTreeMap<String, Instant>>,
}

impl Receiver {
    /// Reads the shared secret. This blocks.
    pub fn load(settings: &Webhook, trigger_poll: PollTrigger) -> anyhow::Result<Self> {
        let secret = settings.secret.read_blocking()?;
        Ok(Self {
            key: hmac::Key::new(hmac::HMAC_SHA256, secret.expose_secret().as_bytes()),
            signature_header: settings.header.as_deref().unwrap_or(DEFAULT_SIGNATURE_HEADER).into(),
            min_interval: settings.min_interval.map_or(DEFAULT_MIN_INTERVAL, |period| period.0),
            trigger_poll,
            poll_times: Mutex::default(),
        })
    }

    /// Accepts the HMAC in hex or in base64, with or without the prefix `sha256=`.
    fn is_valid_signature(&self, signature: &str, body: &[u8]) -> bool {
        let signature = signature.trim().trim_start_matches("sha256=");
        let verifies = |tag: Vec<u8>| hmac::verify(&self.key, body, &tag).is_ok();
        hex::decode(signature).is_ok_and(verifies) || BASE64_STANDARD.decode(signature).is_ok_and(verifies)
    }

    /// Deliveries within `min_interval` of the last poll share one later poll. So no delivery is lost, and a flood of
    /// deliveries costs no extra credits.
    fn schedule_poll(&self, source: String) {
        let mut poll_times = locked(&self.poll_times);
        let now = Instant::now();
        let poll_time = match poll_times.get(&source) {
            Some(pending) if *pending > now => return,
            Some(last) => now.max(*last + self.min_interval),
            None => now,
        };
        poll_times.insert(source.clone(), poll_time);
        let trigger_poll = self.trigger_poll.clone();
        tokio::spawn(async move {
            tokio::time::sleep_until(poll_time).await;
            trigger_poll(&source);
        });
    }
}

pub async fn receive(
    Extension(request): Extension<RequestContext>,
    Path(source): Path<String>,
    body: Bytes,
) -> Result<StatusCode, HttpError> {
    let receiver = request.state.webhook.as_ref().ok_or(HttpError::NOT_FOUND)?;
    let signature = request.header(receiver.signature_header.as_str());
    if !signature.is_some_and(|signature| receiver.is_valid_signature(signature, &body)) {
        return Err(HttpError::new(StatusCode::FORBIDDEN, "the signature is missing or wrong"));
    }
    if !request.state.setup.sources.contains_key(&source) {
        return Err(HttpError::NOT_FOUND);
    }
    receiver.schedule_poll(source);
    Ok(StatusCode::ACCEPTED)
}
