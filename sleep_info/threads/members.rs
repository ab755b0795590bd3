// SPDX-License-Identifier: GPL-2.0

//! How threads join a followed process, and leave it.

use super::{
    collector::Collector,
    map::{Priority, Thread},
    process::{Member, Process, ProcessIndex, ThreadLine},
};
use crate::{
    kapi::{
        sync::cpu_local::HookGuard,
        task::{id::Ids, pid::Namespace},
    },
    sleep_info::table::LockBusy,
};
use kernel::task::Task;

/// The search for a process's threads is repeated at most this often, even if it keeps forking.
const MAX_SEARCHES: usize = 8;

/// The outcome of [`Collector::join`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Join {
    Joined,
    /// There is no room for the thread, or it is followed with another process.
    Missed,
    /// The thread is a member already or is dead, or the process is no longer followed.
    NotNeeded,
}

impl Collector {
    /// Makes `task` a member of a followed process, if it can be one.
    fn join(&self, guard: &HookGuard, task: &Task, index: ProcessIndex) -> Result<Join, LockBusy> {
        let Some(process) = self.process(guard, index) else {
            return Ok(Join::NotNeeded);
        };
        let join = |thread: &mut Thread| match &thread.member {
            Some(member) if member.process != index => Join::Missed,
            None if !thread.is_dead() => {
                let ids = Ids::NONE.updated(guard, task);
                thread.member = Some(Member::new(index, process, ids, &thread.current_span()));
                Join::Joined
            }
            _ => Join::NotNeeded,
        };
        let outcome = self
            .threads
            .with_added(guard, task, Priority::Normal, join)?;
        Ok(outcome.unwrap_or(Join::Missed))
    }

    /// Returns the followed process of which `task` is a member.
    pub(crate) fn process_of(
        &self,
        guard: &HookGuard,
        task: &Task,
    ) -> Result<Option<ProcessIndex>, LockBusy> {
        let index_of = |thread: &mut Thread| thread.member.as_ref().map(|member| member.process);
        Ok(self.threads.with(guard, task, index_of)?.flatten())
    }

    fn count_missed(&self, process: &Process) {
        process.missed.count();
        self.stats.threads_missed.count();
    }

    pub(super) fn inherit(
        &self,
        guard: &HookGuard,
        parent: &Task,
        child: &Task,
    ) -> Result<(), LockBusy> {
        if let Some(index) = self.process_of(guard, parent)? {
            let outcome = self.join(guard, child, index)?;
            if let (Join::Missed, Some(process)) = (outcome, self.process(guard, index)) {
                self.count_missed(process);
            }
        }
        Ok(())
    }

    /// Makes members of the present threads of a process and of its descendants, `leader` first.
    pub(super) fn join_all(&self, leader: &Task, index: ProcessIndex, process: &Process) {
        let join = |task: &Task| self.retry(|guard| self.join(guard, task, index));
        join(leader);
        // Until a thread has joined, it can make children with ids that the search has passed.
        let mut missed = 0;
        for _ in 0..MAX_SEARCHES {
            let mut is_complete = true;
            missed = 0;
            let threads = Namespace::Initial.threads();
            for (_, task) in threads.filter(|(_, task)| process.id.includes(task)) {
                match join(&task) {
                    Join::Joined => is_complete = false,
                    Join::Missed => missed += 1,
                    Join::NotNeeded => {}
                }
            }
            if is_complete {
                break;
            }
        }
        (0..missed).for_each(|_| self.count_missed(process));
    }

    /// Moves a dead thread from the members of its process to the exited ones.
    pub(super) fn leave(&self, guard: &HookGuard, thread: &mut Thread) -> Option<()> {
        let mut member = thread.member.take()?;
        let process = self.process(guard, member.process)?;
        let account = *member.account(process, &thread.current_span());
        let line = ThreadLine::new(guard, &thread.task, member.ids, account);
        let exited = process.exited.lock(guard).ok_or(LockBusy);
        self.count_if_busy(
            guard,
            exited.map(|mut it| it.add(line, process.main_thread)),
        );
        Some(())
    }
}
