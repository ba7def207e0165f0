//! Judges an edit of the config by the indicators that an output admits before it and after it.

use std::collections::BTreeMap;

use super::{Limits, Suspicion};
use crate::model::Family;

/// How many indicators an output admits.
#[derive(Clone, Debug, Default)]
pub struct Admitted {
    pub total: u64,
    pub by_family: BTreeMap<Family, u64>,
}

impl Admitted {
    pub fn count(&mut self, family: Family) {
        self.total += 1;
        *self.by_family.entry(family).or_default() += 1;
    }
}

/// Returns why an edit must wait, if it must.
pub fn judge_edit(before: &Admitted, after: &Admitted, limits: &Limits) -> Option<Suspicion> {
    let families = before
        .by_family
        .iter()
        .map(|(family, from)| (Some(*family), *from, after.by_family.get(family).copied().unwrap_or(0)));
    let mut sizes = [(None, before.total, after.total)].into_iter().chain(families);
    let (family, from, to) = sizes.find(|(_, from, to)| limits.is_shrinking(*from, *to))?;
    Some(Suspicion::EditShrinks { family, from, to })
}
