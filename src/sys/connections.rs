//! Limits the connections of a listener. When there is no room for a new one, the least useful one is closed, so idle
//! connections cannot lock a real client out.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::sync::CancellationToken;

use super::locked;

/// Addresses outside a listener's `allow_from` share this many connections.
const MAX_OUTSIDERS: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub total: usize,
    pub per_address: usize,
}

/// What a connection is doing. Connections are closed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Its address is not allowed, so it can get only what is open to everyone.
    Outsider,
    /// It has made no request that was accepted.
    New,
    Idle,
    /// It is receiving a large reply, and is never closed for another.
    Busy,
}

#[derive(Clone, Default)]
pub struct Connections(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    open: BTreeMap<u64, Connection>,
    /// This rises with each event, and gives both the ids and the order of activity.
    ticks: u64,
}

struct Connection {
    peer: IpAddr,
    activity: Activity,
    last_active: u64,
    close: CancellationToken,
}

/// One connection's place. Dropping the slot frees the place.
pub struct Slot {
    connections: Connections,
    id: u64,
    close: CancellationToken,
}

impl Connections {
    /// `activity` is `New` or `Outsider`. `count_closed` is called if there is no room, so that this connection or another
    /// is closed.
    pub fn admit(
        &self,
        peer: IpAddr,
        activity: Activity,
        limits: Limits,
        count_closed: impl FnOnce(),
    ) -> Option<Slot> {
        let mut table = self.table();
        if let Some(competitors) = table.competitors(peer, activity, limits) {
            count_closed();
            let id = table.least_useful(competitors, activity)?;
            table.open.remove(&id)?.close.cancel();
        }
        table.ticks += 1;
        let (id, close) = (table.ticks, CancellationToken::new());
        table.open.insert(id, Connection { peer, activity, last_active: id, close: close.clone() });
        Some(Slot { connections: self.clone(), id, close })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        locked(&self.0)
    }
}

impl Table {
    /// Returns the connections of which one must go to make room, or `None` if there is room.
    fn competitors(&self, peer: IpAddr, activity: Activity, limits: Limits) -> Option<Vec<u64>> {
        let ids_of = |test: &dyn Fn(&Connection) -> bool| {
            Vec::from_iter(self.open.iter().filter(|(_, open)| test(open)).map(|(id, _)| *id))
        };
        let same_address = ids_of(&|open| open.peer == peer);
        let outsiders = ids_of(&|open| open.activity == Activity::Outsider);
        if same_address.len() >= limits.per_address {
            Some(same_address)
        } else if activity == Activity::Outsider && outsiders.len() >= MAX_OUTSIDERS {
            Some(outsiders)
        } else {
            (self.open.len() >= limits.total).then(|| ids_of(&|_| true))
        }
    }

    fn least_useful(&self, ids: Vec<u64>, newcomer: Activity) -> Option<u64> {
        let highest_closable =
            if newcomer == Activity::Outsider { Activity::Outsider } else { Activity::Idle };
        let closable = ids.into_iter().filter(|id| self.open[id].activity <= highest_closable);
        closable.min_by_key(|id| (self.open[id].activity, self.open[id].last_active))
    }
}

impl Slot {
    pub fn mark(&self, activity: Activity) {
        let mut table = self.connections.table();
        table.ticks += 1;
        let ticks = table.ticks;
        if let Some(connection) = table.open.get_mut(&self.id) {
            connection.activity = activity;
            connection.last_active = ticks;
        }
    }

    /// Serves the connection until it ends, or until it is closed to make room.
    pub async fn run(&self, connection: impl Future) {
        self.close.run_until_cancelled(connection).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.table().open.remove(&self.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { total: 3, per_address: 2 };

    fn open(connections: &Connections, host: u8, activity: Activity) -> Option<Slot> {
        let first = if activity == Activity::Outsider { activity } else { Activity::New };
        let slot = connections.admit([192, 0, 2, host].into(), first, LIMITS, || ())?;
        slot.mark(activity);
        Some(slot)
    }

    fn closed<const N: usize>(slots: &[Slot; N]) -> [bool; N] {
        slots.each_ref().map(|slot| slot.close.is_cancelled())
    }

    #[test]
    fn outsiders_go_first_then_new_then_idle_connections_and_busy_ones_stay() {
        let connections = Connections::default();
        let slots = [(1, Activity::Idle), (2, Activity::New), (3, Activity::Outsider)]
            .map(|(host, activity)| open(&connections, host, activity).unwrap());
        let mut busy = vec![open(&connections, 4, Activity::Busy).unwrap()];
        assert_eq!(closed(&slots), [false, false, true]);
        assert!(open(&connections, 9, Activity::Outsider).is_none());
        busy.push(open(&connections, 5, Activity::Busy).unwrap());
        assert_eq!(closed(&slots), [false, true, true]);
        busy.push(open(&connections, 6, Activity::Busy).unwrap());
        assert_eq!(closed(&slots), [true; 3]);
        assert!(open(&connections, 7, Activity::New).is_none());
        busy.pop();
        assert!(open(&connections, 7, Activity::New).is_some());
    }

    #[test]
    fn an_address_at_its_cap_closes_only_its_own_connections() {
        let connections = Connections::default();
        let slots = [1, 2, 2, 2].map(|host| open(&connections, host, Activity::New).unwrap());
        assert_eq!(closed(&slots), [false, true, false, false]);
    }
}
