// SPDX-License-Identifier: GPL-2.0

//! Starts, resets and stops the tables of sleeps, from process context.

use super::{
    collector::{Collector, GlobalTable},
    detailed::{DetailedTable, Options},
    map::{read_phase, Priority, Thread},
    process::{Process, ProcessIndex},
    watched::ThreadTable,
    Owner,
};
use crate::{
    common::{
        stats::{Counter, Stats},
        symbols::Symbols,
    },
    kapi::{
        sync::deferred::Deferred,
        task::{
            id::{Ids, ProcessId},
            pid::Namespace,
            TaskExt,
        },
        trace::sched_probes::Probes,
    },
    sleep_info::{stacks::StackIds, table::SHARED_ENTRIES, Action, Reaper},
};
use core::sync::atomic::{fence, Ordering};
use kernel::{prelude::*, sync::Arc, task::Task};

/// The entries of a descriptor's table.
const DESCRIPTOR_ENTRIES: usize = 2048;

/// A collector with its probes attached.
pub(crate) struct Session {
    _probes: Probes<Collector>,
    pub(crate) collector: Arc<Collector>,
    symbols: Arc<Symbols>,
    /// The number of threads that have a table.
    watched: usize,
}

impl Session {
    #[inline(never)]
    pub(crate) fn new(
        reaper: Arc<Deferred<Reaper>>,
        stats: Arc<Stats>,
        symbols: Arc<Symbols>,
    ) -> Result<KBox<Self>> {
        let collector = Collector::new(reaper, stats)?;
        let this = Self {
            _probes: Probes::attach(&collector)?,
            collector,
            symbols,
            watched: 0,
        };
        Ok(KBox::new(this, GFP_KERNEL)?)
    }

    pub(crate) fn has_tables(&self) -> bool {
        let collector = &self.collector;
        self.watched != 0 || collector.has_global() || collector.followed().next().is_some()
    }

    pub(crate) fn act_on_global(&mut self, action: Action) -> Result {
        let collector = &*self.collector;
        match (action, collector.global.cloned()) {
            (Action::Start, Some(_)) => {}
            (Action::Reset, Some(global)) => {
                global.table.reset(&collector.context);
                global.dropped.clear();
            }
            (Action::Start | Action::Reset, None) => {
                let global = Arc::new(GlobalTable::new(SHARED_ENTRIES)?, GFP_KERNEL)?;
                collector.global.set(Some(global.clone()));
                collector.add_all(&global.dropped, |_| true);
            }
            (Action::Stop, _) => {
                collector.global.set(None);
                collector.update_needs();
                self.prune_all(|_| false);
            }
        }
        Ok(())
    }

    /// Starts a descriptor's table of the whole system. There is only one at a time.
    #[inline(never)]
    pub(crate) fn start_system(&mut self, options: &Options) -> Result<Arc<DetailedTable>> {
        let collector = &*self.collector;
        if collector.system.is_some() {
            return Err(EBUSY);
        }
        let table = DetailedTable::new(DESCRIPTOR_ENTRIES, options, &self.symbols)?;
        let table = Arc::new(table, GFP_KERNEL)?;
        collector.system.set(Some(table.clone()));
        collector.add_all(&table.sleeps.dropped, |task| options.wants_task(task));
        collector.add_present_user_stacks(&table);
        Ok(table)
    }

    pub(crate) fn stop_system(&mut self) {
        self.collector.system.set(None);
        self.collector.update_needs();
        self.prune_all(|thread| {
            thread.stacks = StackIds::default();
            false
        });
    }

    pub(crate) fn act_on_thread(&mut self, task: &Task, action: Action) -> Result {
        if action == Action::Stop {
            self.unwatch(task);
            return Ok(());
        }
        let was_watched = self.collector.visit_task(task, |thread| {
            let now = thread.current_span().to;
            let table = thread.table.as_mut()?;
            if action == Action::Reset {
                table.reset(now);
            }
            Some(())
        });
        was_watched.map_or_else(|| self.watch(task), Ok)
    }

    /// Gives a table to a thread that has none.
    fn watch(&mut self, task: &Task) -> Result {
        let mut table = Some(ThreadTable::new()?);
        let mut install = |thread: &mut Thread| {
            let now = thread.current_span().to;
            thread.table = table.take();
            thread.table.iter_mut().for_each(|table| table.reset(now));
        };
        let add = |guard: &_| {
            self.collector
                .threads
                .with_added(guard, task, Priority::Normal, &mut install)
        };
        self.collector.retry(add).ok_or(ENOSPC)?;
        self.watched += 1;

        // Either we see that the task has been reaped, or the probe on its freeing finds its slot.
        fence(Ordering::SeqCst);
        if task.is_reaped() {
            self.unwatch(task);
            return Err(ESRCH);
        }
        Ok(())
    }

    fn unwatch(&mut self, task: &Task) {
        if let Some(slot) = self.collector.threads.index.find(task.address()) {
            self.prune(slot, |thread| thread.task.address() == task.address());
        }
    }

    pub(crate) fn unwatch_all(&mut self) {
        self.prune_all(|_| true);
    }

    pub(crate) fn unwatch_reaped(&mut self) {
        self.prune_all(|thread| thread.task.is_reaped());
    }

    fn prune_all(&mut self, should_unwatch: impl Fn(&mut Thread) -> bool) {
        let collector = self.collector.clone();
        for slot in collector.threads.index.used_slots() {
            self.prune(slot, &should_unwatch);
        }
    }

    /// Frees the table of the thread in `slot` if `should_unwatch`, and the slot if nothing needs it.
    fn prune(&mut self, slot: usize, should_unwatch: impl Fn(&mut Thread) -> bool) {
        let collector = &*self.collector;
        let mut table = None;
        let mut is_unneeded = |thread: &mut Thread| {
            if should_unwatch(thread) {
                table = thread.table.take();
            }
            !thread.is_accounted() && (thread.is_dead() || !collector.has_global())
        };
        collector.retry(|guard| collector.threads.remove_if(guard, slot, &mut is_unneeded));
        self.watched -= usize::from(table.is_some());
    }

    /// Starts or resets the table of the process that `task` leads. A descriptor's is always new.
    pub(crate) fn follow(
        &mut self,
        task: &Task,
        owner: Owner,
        options: &Options,
    ) -> Result<(ProcessIndex, Arc<Process>)> {
        let collector = self.collector.clone();
        let id = ProcessId::led_by(task).ok_or(ESRCH)?;
        let ids = collector.retry(|guard| Ok(Ids::NONE.updated(guard, task)));

        // A number names one table, so this replaces that of an earlier process with the number.
        let old = collector.find(id.number());
        let old = old.filter(|_| owner == Owner::Shared);
        let is_reset = old.as_ref().is_some_and(|(_, old)| old.id == id);
        let index = match &old {
            Some((index, _)) => *index,
            None => collector.unused_index().ok_or(ENOSPC)?,
        };
        match collector.retry(|guard| collector.process_of(guard, task)) {
            Some(other) if other != index => return Err(EBUSY),
            None if !is_reset && !collector.threads.has_room_for(task) => return Err(ENOSPC),
            _ => {}
        }

        let generation = old.map_or(0, |(_, old)| old.generation.wrapping_add(1));
        let capacity = match owner {
            Owner::Shared => SHARED_ENTRIES,
            Owner::Descriptor => DESCRIPTOR_ENTRIES,
        };
        let table = DetailedTable::new(capacity, options, &self.symbols)?;
        let process = Process::new(id, ids.process.global(), generation, owner, table)?;
        if !is_reset {
            self.unfollow(index);
        }
        let pointer = collector.processes.get(usize::from(index)).ok_or(ENOSPC)?;
        pointer.set(Some(process.clone()));
        collector.update_needs();
        collector.join_all(task, index, &process);
        collector.add_present_user_stacks(&process.table);
        Ok((index, process))
    }

    /// Frees a followed process's table, if there is one.
    pub(crate) fn unfollow(&mut self, index: ProcessIndex) {
        match self.collector.processes.get(usize::from(index)) {
            // Once this returns, no probe makes a new member.
            Some(pointer) if pointer.is_some() => pointer.set(None),
            _ => return,
        }
        self.collector.update_needs();
        self.prune_all(|thread| {
            thread.member = (thread.member.take()).filter(|member| member.process != index);
            false
        });
    }
}

impl Collector {
    pub(crate) fn followed(&self) -> impl Iterator<Item = (ProcessIndex, Arc<Process>)> + '_ {
        let pointers = (0..).zip(&*self.processes);
        pointers.filter_map(|(index, pointer)| Some((index, pointer.cloned()?)))
    }

    /// Returns the process with this number in the caller's namespace, unless a descriptor owns it.
    pub(crate) fn find(&self, pid: i32) -> Option<(ProcessIndex, Arc<Process>)> {
        let mut shared = self.followed().filter(|(_, it)| it.owner == Owner::Shared);
        shared.find(|(_, process)| pid != 0 && process.id.number() == pid)
    }

    fn unused_index(&self) -> Option<ProcessIndex> {
        let mut pointers = (0..).zip(&*self.processes);
        pointers.find_map(|(index, pointer)| (!pointer.is_some()).then_some(index))
    }

    /// Adds the present threads, since no probe would add one that is asleep and never wakes.
    fn add_all(&self, dropped: &Counter, is_wanted: impl Fn(&Task) -> bool) {
        self.update_needs();
        for (_, task) in Namespace::Initial.threads().filter(|it| is_wanted(&it.1)) {
            if !self.retry(|guard| self.add_for_global(guard, &task, read_phase(&task), |_| ())) {
                self.stats.sleeps_dropped.count();
                dropped.count();
            }
        }
    }
}
