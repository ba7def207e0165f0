//! Which records a client of the server may see.
//!
//! A clearance covers marked data, the private kinds of record, and the customers whose records are allowed.

use super::{Entry, Tlp};

#[derive(Clone, Debug)]
pub struct Clearance {
    /// Whether it may see records that are marked stricter than TLP:CLEAR.
    pub sees_marked: bool,
    /// The managed customers whose records it may see. `None` stands for all.
    pub customers: Option<Vec<u64>>,
}

impl Clearance {
    pub const ALL: Self = Self { sees_marked: true, customers: None };

    pub fn permits(&self, tlp: Option<Tlp>, customer: Option<u64>) -> bool {
        (self.sees_marked || !tlp.is_some_and(Tlp::is_restricted))
            && customer.zip(self.customers.as_ref()).is_none_or(|(id, named)| named.contains(&id))
    }

    pub fn permits_entry(&self, entry: &Entry) -> bool {
        self.permits(entry.record.tlp(), entry.customer)
    }
}
