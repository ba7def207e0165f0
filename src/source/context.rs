//! What a running source may use.

use crate::api::Api;
use crate::policy::guard::SharedRules;
use crate::protect::SharedProtection;
use crate::store::{SourceHandle, Store};
use crate::sys::clock::Clock;

pub struct Context {
    pub name: String,
    pub store: SourceHandle,
    pub clock: Clock,
    pub protection: SharedProtection,
    pub guard: SharedRules,
    pub api: Option<Api>,
}

impl Context {
    pub fn new(
        name: &str,
        store: &Store,
        clock: &Clock,
        protection: &SharedProtection,
        guard: &SharedRules,
        api: Option<&Api>,
    ) -> Self {
        Self {
            name: name.into(),
            store: SourceHandle::new(store, name),
            clock: clock.clone(),
            protection: protection.clone(),
            guard: guard.clone(),
            api: api.cloned(),
        }
    }
}
