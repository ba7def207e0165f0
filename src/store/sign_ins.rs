//! The links from `iocsync sign-in` that have yet to be used. Only the digests of their tokens are stored.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::db::Meta;
use super::{Reader, Tx};
use crate::model::Time;

#[derive(Clone, Serialize, Deserialize)]
pub struct SignIn {
    pub user: String,
    pub until: Time,
}

impl Reader<'_> {
    pub fn sign_ins(&self) -> Result<BTreeMap<String, SignIn>> {
        self.db.meta(Meta::SignIns)
    }
}

impl Tx<'_> {
    pub fn add_sign_in(&self, digest: String, link: SignIn, now: Time) -> Result<()> {
        let mut links = self.sign_ins()?;
        links.retain(|_, link| now < link.until);
        links.insert(digest, link);
        self.db.set_meta(Meta::SignIns, &links)
    }

    pub fn take_sign_in(&self, digest: &str, now: Time) -> Result<Option<SignIn>> {
        let mut links = self.sign_ins()?;
        let link = links.remove(digest).filter(|link| now < link.until);
        self.db.set_meta(Meta::SignIns, &links)?;
        Ok(link)
    }
}
