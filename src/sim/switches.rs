//! Selects how the simulator behaves where the real service's behaviour is unknown or varies by version.

/// The order of the rows in a reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    NewestFirst,
    OldestFirst,
    Unsorted,
}

#[derive(Clone, Copy, Debug)]
pub struct Switches {
    pub order: Order,
    /// Whether a time filter includes rows exactly at its bound.
    pub inclusive_bounds: bool,
    /// Whether feeds have an `ETag` and answer conditional requests.
    pub etag: bool,
    /// Whether the undocumented `ingested_since` parameter works.
    pub ingested_since: bool,
    /// The most rows that a free key gets in one page.
    pub free_cap: usize,
    /// Whether indicator rows have `first_seen` and `last_seen`.
    pub dated_iocs: bool,
    /// Whether replies state the `hours` and `limit` that were requested, instead of the values that were applied.
    pub echoes_request: bool,
    /// Whether `/me` exists.
    pub me: bool,
    /// Whether replies state the cost and the balance in headers.
    pub budget_headers: bool,
    /// Whether large replies are compressed.
    pub gzip: bool,
}

impl Switches {
    /// The most likely behaviour of the real service.
    pub const LIKELY: Self = Self {
        order: Order::NewestFirst,
        inclusive_bounds: true,
        etag: true,
        ingested_since: true,
        free_cap: 25,
        dated_iocs: true,
        echoes_request: false,
        me: true,
        budget_headers: true,
        gzip: true,
    };

    /// The opposite of [`Self::LIKELY`]. The budget headers stay on, because without `/me` nothing else states the budget.
    pub const CONTRARY: Self = Self {
        order: Order::OldestFirst,
        inclusive_bounds: false,
        etag: false,
        ingested_since: false,
        free_cap: 10,
        dated_iocs: false,
        echoes_request: true,
        me: false,
        budget_headers: true,
        gzip: false,
    };

    /// A service that sends rows in no order, and states the budget only in `/me`.
    pub const UNSORTED: Self = Self {
        order: Order::Unsorted,
        budget_headers: false,
        ingested_since: false,
        free_cap: 10,
        ..Self::LIKELY
    };
}

impl Default for Switches {
    fn default() -> Self {
        Self::LIKELY
    }
}
