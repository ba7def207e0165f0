//! Finds the problems that are the whole install's, and not one source's or sink's.

use anyhow::Result;

use super::uptake::Uptake;
use super::{Problem, Setup, Status};
use crate::model::{DAY, Observable, ProblemKind, Standing, Subject};
use crate::protect::Protection;
use crate::store::{self, Corrupt, HighWater, Reader, lock};

impl Status {
    /// Adds the problems that are the whole install's.
    pub(super) fn add_own_problems(&mut self, setup: &Setup, store: &Reader<'_>) -> Result<()> {
        self.problems.extend(store_problem(setup));
        let lost_at = HighWater::read(&setup.state_dir).and_then(|mark| mark.lost_at);
        if let Some(since) = lost_at.filter(|since| self.time.since(*since) < DAY) {
            let problem = Problem::new(ProblemKind::StoreReverted, "the database was deleted, or replaced by an older copy")
                .meanwhile("allowances and blocks may be missing, and a receiver may keep values that have gone; this is shown for a day")
                .action("restore a backup, or check `iocsync allow --list` and the receivers");
            self.problems.push(problem.since(since));
        }
        if let Some(end) = store
            .next_timed_end()?
            .filter(|end| *end <= self.time && lock::holder(&setup.state_dir).is_none())
        {
            let problem = Problem::new(
                ProblemKind::Waiting,
                "an allowance or a block has ended, and nothing is running",
            )
            .meanwhile("the sinks stay as if it lasted, except that the kernel ends a block by itself")
            .action("start the daemon, or run `iocsync once`");
            self.problems.push(problem.since(end));
        }
        if let Some(error) = setup.config_error.clone().or(store.config_error()?)
            && self.daemon.is_some()
        {
            let text = format!("the daemon refused an edit, and runs on the old settings: {error}");
            let problem = Problem::new(ProblemKind::InvalidConfig, text)
                .meanwhile("everything goes on as before the edit, also after a restart")
                .action("correct the file; `iocsync check` tries it");
            self.problems.push(problem);
        }
        for (name, place) in &setup.undecodable_watchlists {
            self.add_problems(&Subject::Watchlist(name.clone()), [Problem::undecodable(place)]);
        }
        self.add_listed_addresses(store)?;
        self.add_empty_blocks(setup, store)?;
        for hold in store.holds().all()?.iter().filter(|hold| hold.subject.is_protection()) {
            let cause =
                if hold.subject == Subject::Protection { "undo the edit" } else { "restore the file" };
            let problem = Problem::held(hold, Subject::PROTECT);
            self.problems.push(
                problem.meanwhile(&format!("its old entries stay protected, until you approve or {cause}")),
            );
        }
        Ok(())
    }

    fn add_empty_blocks(&mut self, setup: &Setup, store: &Reader<'_>) -> Result<()> {
        let regions =
            Vec::from_iter(store.blocks().in_force(self.time)?.iter().filter_map(|block| block.region()));
        if let Some(names) = Uptake::regions_without_addresses(&regions, store, setup)? {
            let problem = Problem::new(
                ProblemKind::Unused,
                format!("no database has an address for {names}, which you have blocked"),
            );
            self.problems.push(
                problem
                    .meanwhile("that blocks nothing")
                    .action("check `[networks]`, or run `iocsync block --remove`"),
            );
        }
        Ok(())
    }

    /// Others use the same feeds, so a listed address of ours is blocked elsewhere, and its machine may be infected.
    fn add_listed_addresses(&mut self, store: &Reader<'_>) -> Result<()> {
        let allowances = store.allowances().in_force(self.time)?;
        let mut listed = Vec::new();
        for address in store.host()?.addresses {
            let own = Observable::from(ipnet::IpNet::from(address));
            for value in own.covering() {
                let Some(state) =
                    store.indicators().get(&value)?.filter(|state| state.standing == Standing::Live)
                else {
                    continue;
                };
                // Lists of bogons have the private ranges, which says nothing about this machine.
                if allowances.iter().all(|allowance| allowance.key != own.key())
                    && Protection::built_in().reason(&own).is_none()
                {
                    let sources = state.into_entry(value).map(|entry| entry.sources).unwrap_or_default();
                    listed.push(format!("{own} is listed by {}", sources.join(", ")));
                    break;
                }
            }
        }
        if !listed.is_empty() {
            let problem = Problem::new(
                ProblemKind::OwnAddressListed,
                format!("this machine's own address {}", listed.join(", and ")),
            )
            .meanwhile("others who use those feeds block it")
            .action("find out why, or accept it with `iocsync allow ADDRESS`");
            self.problems.push(problem);
        }
        Ok(())
    }
}

/// What is wrong with the store is remembered outside it. This blocks.
pub(super) fn store_problem(setup: &Setup) -> Option<Problem> {
    const NOTHING_CHANGES: &str =
        "the sinks stay as they are, and changes are applied once they can be stored";
    let folder = &setup.state_dir;
    let problem = if let Some((damage, since)) = Corrupt::remembered(folder) {
        Problem::new(ProblemKind::StoreDamaged, damage.to_string())
            .since(since)
            .action("stop iocsync, and run `iocsync restore`")
    } else if store::is_disk_full(folder) {
        Problem::new(ProblemKind::DiskFull, format!("the disk under {} is full", folder.display()))
            .action("make room on it")
    } else {
        let writer =
            if lock::holder(folder).is_some() { "the daemon cannot" } else { "the last run could not" };
        Problem::new(
            ProblemKind::StoreFailing,
            format!("{writer} record its polls: {}", lock::store_error(folder)?),
        )
        .action("check the state folder and its disk")
    };
    Some(problem.meanwhile(NOTHING_CHANGES))
}
