// SPDX-License-Identifier: GPL-2.0

//! Notes a sleep's waker's stack and its user-space stack, for the tables that keep those.

use super::{collector::Collector, detailed::DetailedTable, map::Thread, timeline::Phase};
use crate::{
    kapi::{
        sync::cpu_local::HookGuard,
        task::{sched, with_current, TaskExt},
    },
    sleep_info::stacks::StackIds,
};
use kernel::task::Task;

impl Collector {
    /// Calls `visit` with each of a thread's tables that keeps stacks, and its stacks for that table.
    #[inline]
    fn for_each_with_stacks(
        &self,
        guard: &HookGuard,
        thread: &mut Thread,
        mut visit: impl FnMut(&DetailedTable, &mut StackIds),
    ) {
        if let Some(table) = self.system.get(guard) {
            visit(table, &mut thread.stacks);
        }
        if let Some(member) = &mut thread.member {
            if let Some(process) = self.process(guard, member.process) {
                visit(&process.table, &mut member.stacks);
            }
        }
    }

    /// Notes where in user space the running thread is, if it is about to sleep.
    #[inline(never)]
    pub(super) fn add_user_stacks(&self, guard: &HookGuard, thread: &mut Thread) {
        let Phase::Asleep { state, .. } = thread.timeline.phase() else {
            return;
        };
        with_current(|task| {
            self.for_each_with_stacks(guard, thread, |table, ids| {
                let options = &table.options;
                let is_wanted =
                    options.user && options.wants_state(state) && options.wants_task(task);
                let stacks = table.stacks.as_ref().filter(|_| is_wanted);
                ids.set_user(stacks.map_or(0, |it| it.add_own_user_stack(guard)));
            });
        });
    }

    /// Notes the stack of the running code, which is waking `task`.
    #[inline(never)]
    pub(super) fn add_waker_stacks(&self, guard: &HookGuard, thread: &mut Thread, task: &Task) {
        let waker = thread.waker;
        let phase = thread.timeline.phase();
        self.for_each_with_stacks(guard, thread, |table, ids| {
            let options = &table.options;
            let is_wanted = options.wakers
                && !matches!(phase, Phase::Asleep { state, .. } if !options.wants_state(state))
                && options.wants_task(task);
            let stacks = table.stacks.as_ref().filter(|_| is_wanted);
            ids.set_waker(stacks.map_or(0, |it| it.add_waker(guard, &self.walker, &waker)));
        });
    }

    /// Gives user-space stacks to the sleeps that began before `table` did, if it keeps those.
    pub(super) fn add_present_user_stacks(&self, table: &DetailedTable) {
        let Some(stacks) = table.stacks.as_ref().filter(|_| table.options.user) else {
            return;
        };
        for slot in self.threads.index.used_slots() {
            // Runs `work` on the thread's stacks for this table, if it is in that.
            let with_ids = |work: &mut dyn FnMut(&Task, &mut StackIds)| {
                self.visit(slot, |guard, thread| {
                    let task = thread.task.clone();
                    self.for_each_with_stacks(guard, thread, |it, ids| {
                        if core::ptr::eq(it, table) && table.options.wants_task(&task) {
                            work(&task, ids);
                        }
                    });
                    Some(task)
                })
            };
            let mut is_needed = false;
            let task = with_ids(&mut |_, ids| is_needed = ids.user() == 0).filter(|_| is_needed);
            let Some((task, (id, switches))) =
                task.and_then(|task| self.read_user_stack(&task, stacks).map(|read| (task, read)))
            else {
                continue;
            };
            with_ids(&mut |now, ids| {
                if now.address() == task.address() && sched::switches(now) == switches {
                    ids.set_user(id);
                }
            });
        }
    }
}
