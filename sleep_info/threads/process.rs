// SPDX-License-Identifier: GPL-2.0

//! A process that is followed with its descendants.

use super::{
    cpu_waits::{CpuWaits, ThreadKey},
    detailed::DetailedTable,
    timeline::{Account, Span, Times},
    Owner,
};
use crate::{
    common::stats::Counter,
    kapi::{
        alloc::{array, Array},
        cpu::now_ns,
        sync::{cpu_local::HookGuard, hook_lock::HookLock},
        task::{
            id::{Ids, ProcessId},
            Comm, TaskExt,
        },
    },
    sleep_info::{stacks::StackIds, table::SharedTable},
};
use kernel::{prelude::*, sync::Arc, task::Task};

pub(super) const MAX_PROCESSES: usize = 64;

/// The index of a followed process in the collector, below [`MAX_PROCESSES`].
pub(crate) type ProcessIndex = u8;

/// This many exited threads have a line each. The last line is reserved for the main thread.
const EXITED_LINES: usize = 4096;

/// The number of threads whose waits for a CPU are kept.
const WAITING_THREADS: usize = 256;

/// The fields of a `thread` line of `sleep_detail`.
#[derive(Clone, Copy)]
pub(crate) struct ThreadLine {
    pub(crate) ids: Ids,
    pub(crate) comm: Comm,
    pub(crate) exited: bool,
    pub(crate) account: Account,
    /// With the time at which it joined, this tells it from every other thread.
    pub(crate) task_address: usize,
}

impl ThreadLine {
    pub(crate) fn new(guard: &HookGuard, task: &Task, ids: Ids, account: Account) -> Self {
        Self {
            ids: ids.updated(guard, task),
            comm: task.comm(),
            exited: task.has_exited(),
            account,
            task_address: task.address(),
        }
    }
}

/// A thread's membership of a followed process.
pub(crate) struct Member {
    pub(crate) process: ProcessIndex,
    generation: u32,
    account: Account,
    /// The ids are copied, because most threads have lost theirs by their last switch.
    pub(crate) ids: Ids,
    /// The stacks of its latest sleep.
    pub(crate) stacks: StackIds,
    /// Its waits for a CPU have been counted up to this time.
    pub(super) waited_until: u64,
}

impl Member {
    pub(crate) fn new(index: ProcessIndex, process: &Process, ids: Ids, span: &Span) -> Self {
        Self {
            process: index,
            generation: process.generation,
            account: Account::new(process.started.max(span.from)),
            ids,
            stacks: StackIds::default(),
            waited_until: 0,
        }
    }

    /// Returns the account up to `span`. It starts afresh if the table has been reset.
    #[inline(always)]
    pub(crate) fn account(&mut self, process: &Process, span: &Span) -> &mut Account {
        if self.generation != process.generation {
            self.restart(process, span.from);
        }
        &mut self.account
    }

    #[cold]
    #[inline(never)]
    fn restart(&mut self, process: &Process, from: u64) {
        self.generation = process.generation;
        self.account = Account::new(process.started.max(from));
    }
}

/// The sum of the exited threads that have no line of their own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Others {
    pub(crate) threads: u64,
    pub(crate) times: Times,
}

pub(crate) struct Exited {
    pub(crate) lines: Array<Option<ThreadLine>>,
    len: usize,
    pub(crate) others: Others,
}

impl Exited {
    pub(crate) fn add(&mut self, line: ThreadLine, main_thread: i32) {
        let has_room = self.len < EXITED_LINES - 1;
        let left_over = match self.lines.get_mut(self.len) {
            // An exec from another thread makes a second main thread.
            Some(free) if has_room || line.ids.thread.global() == main_thread => free.replace(line),
            _ => Some(line),
        };
        self.len += usize::from(has_room);
        if let Some(line) = left_over {
            self.others.threads = self.others.threads.wrapping_add(1);
            self.others.times.merge(&line.account.times);
        }
    }
}

/// The table of a followed process. A reset replaces it with one of the next generation.
pub(crate) struct Process {
    pub(crate) id: ProcessId,
    /// The process's id in the initial namespace.
    pub(crate) main_thread: i32,
    pub(crate) generation: u32,
    pub(crate) owner: Owner,
    pub(crate) started: u64,
    pub(crate) table: DetailedTable,
    pub(crate) cpu_waits: SharedTable<ThreadKey, CpuWaits>,
    pub(crate) exited: HookLock<Exited>,
    pub(crate) missed: Counter,
}

impl Process {
    #[inline(never)]
    pub(crate) fn new(
        id: ProcessId,
        main_thread: i32,
        generation: u32,
        owner: Owner,
        table: DetailedTable,
    ) -> Result<Arc<Self>> {
        let exited = Exited {
            lines: array(EXITED_LINES, || None).ok_or(ENOMEM)?,
            len: 0,
            others: Others::default(),
        };
        let process = Self {
            id,
            main_thread,
            generation,
            owner,
            table,
            cpu_waits: SharedTable::new(WAITING_THREADS)?,
            exited: HookLock::new(exited),
            missed: Counter::default(),
            started: now_ns(),
        };
        Ok(Arc::new(process, GFP_KERNEL)?)
    }
}
