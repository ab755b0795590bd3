// SPDX-License-Identifier: GPL-2.0

//! The stack tracer: the check of each call's depth, and what is recorded of deep ones.
//!
//! The trampoline lets a call through unless it is deeper than the maximum or the floor. What is
//! left comes here, where lock-free tables turn away calls that would tell us nothing new. The
//! rest are unwound into a per-CPU chain, under the reentrancy guard, and only then is the one
//! lock taken, to copy that chain to where it belongs. Readers copy it out again under the same
//! lock, and name its addresses afterwards.

// A panic in the hook would bring the kernel down.
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used)]

pub(crate) mod chain;
pub(crate) mod control;
mod function_ids;
mod function_table;
pub(crate) mod histogram;
mod hook;
mod report;
mod retire;
mod runners_up;
mod search;
mod seen;
mod warning;

use crate::{
    arch::{self, Unwinder},
    kapi::{
        alloc::{zeroed, zeroed_words, Words},
        context::{yield_or_die, CpuLocal},
        hook_lock::HookLock,
        poll::Events,
        task::{self, THREAD_SIZE},
        tracepoint::DeathListener,
    },
    stats::Stats,
    symbols::Symbols,
};
use chain::Chain;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use function_ids::FunctionIds;
use function_table::FunctionTable;
use histogram::Histogram;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use retire::RetiredFunction;
use runners_up::RunnersUp;
use seen::Seen;

/// The kinds of stack. Their records never mix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Task,
    Irq,
}

impl Kind {
    const ALL: [Self; 2] = [Self::Task, Self::Irq];

    /// Chooses this kind's one of a pair.
    #[inline]
    fn of<T>(self, [task, irq]: &[T; 2]) -> &T {
        match self {
            Self::Task => task,
            Self::Irq => irq,
        }
    }

    fn of_mut<T>(self, [task, irq]: &mut [T; 2]) -> &mut T {
        match self {
            Self::Task => task,
            Self::Irq => irq,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Irq => "interrupt",
        }
    }
}

/// What each CPU unwinds with and into.
#[derive(Zeroable)]
struct Scratch {
    unwinder: Unwinder,
    chain: Chain,
}

/// The chains kept for one kind of stack.
#[derive(Zeroable)]
struct Deepest {
    /// The one that set the maximum.
    chain: Chain,
    /// The one before it, if `chain` had no room to be unwound.
    last_unwound: Chain,
    /// The one that is waiting to be printed as a warning.
    to_warn_of: Chain,
}

#[derive(Zeroable)]
struct Records {
    deepest: [Deepest; 2],
    runners_up: RunnersUp,
    function_ids: FunctionIds,
}

/// All that the stack tracer knows. The atomics and the two tables change only under `records`.
#[pin_data]
pub(crate) struct Tracer {
    max_size: [AtomicUsize; 2],
    floor: AtomicUsize,
    /// The depth that a chain must exceed to be a runner-up. It is at least the floor.
    bar: AtomicUsize,
    warn_size: AtomicUsize,
    functions: FunctionTable<Words<{ function_table::SLOTS }>>,
    seen: Seen<Words<{ seen::WORDS }>>,
    scratch: CpuLocal<Scratch>,
    records: HookLock<KVBox<Records>>,
    /// Set once the tables have gone to the console of a dying kernel.
    crashed: AtomicBool,
    pub(crate) exited: Histogram,
    pub(crate) warnings: Events,
    stats: Arc<Stats>,
    symbols: Arc<Symbols>,
    /// Locked after `symbols`.
    #[pin]
    retired_functions: Mutex<KVVec<RetiredFunction>>,
}

/// The value of a threshold that no depth exceeds.
const OFF: usize = usize::MAX;

impl Tracer {
    pub(crate) fn new(symbols: Arc<Symbols>, stats: Arc<Stats>) -> Result<Arc<Self>> {
        let initialiser = try_pin_init!(Self {
            max_size: Default::default(),
            floor: AtomicUsize::new(OFF),
            bar: AtomicUsize::new(OFF),
            warn_size: AtomicUsize::new(OFF),
            functions: FunctionTable::new(zeroed_words()?),
            seen: Seen::new(zeroed_words()?),
            scratch: CpuLocal::new()?,
            records: HookLock::new(zeroed()?),
            crashed: AtomicBool::new(false),
            exited: Histogram::default(),
            warnings: Events::new()?,
            stats,
            symbols,
            retired_functions <- new_mutex!(KVVec::new()),
        });
        Arc::pin_init(initialiser, GFP_KERNEL)
    }

    /// Runs `work` under the lock, from process context. It must be short.
    fn with_records<R>(&self, mut work: impl FnMut(&mut Records) -> R) -> Result<R> {
        loop {
            let attempt = self.scratch.enter(|entered, _| {
                let mut records = self.records.lock(entered)?;
                let result = work(&mut records);
                self.update_limits(&records);
                Some(result)
            });
            match attempt {
                Ok(Some(result)) => return Ok(result),
                _ => yield_or_die()?,
            }
        }
    }

    /// Brings what the hook reads without the lock up to date.
    fn update_limits(&self, records: &Records) {
        let floor = self.floor.load(Relaxed);
        self.bar
            .store(floor.max(records.runners_up.bar() as usize), Relaxed);
        arch::hook::set_limits(self.task_limit(), self.max_size(Kind::Irq));
    }

    /// The depth up to which a call on a task's stack changes no table.
    #[inline]
    fn task_limit(&self) -> usize {
        self.max_size(Kind::Task).min(self.floor.load(Relaxed))
    }

    #[inline]
    pub(crate) fn max_size(&self, kind: Kind) -> usize {
        kind.of(&self.max_size).load(Relaxed)
    }

    /// As with the C tracer, the table stays until a deeper call replaces it.
    pub(crate) fn set_max_size(&self, kind: Kind, size: usize) -> Result {
        self.with_records(|_| kind.of(&self.max_size).store(size, Relaxed))
    }

    pub(crate) fn floor(&self) -> usize {
        threshold(&self.floor)
    }

    pub(crate) fn set_floor(&self, bytes: usize) -> Result {
        self.set_threshold(&self.floor, bytes)
    }

    pub(crate) fn warn_size(&self) -> usize {
        threshold(&self.warn_size)
    }

    pub(crate) fn set_warn_size(&self, bytes: usize) -> Result {
        self.set_threshold(&self.warn_size, bytes)
    }

    fn set_threshold(&self, threshold: &AtomicUsize, bytes: usize) -> Result {
        let value = match bytes {
            0 => OFF,
            1..=THREAD_SIZE => bytes,
            _ => return Err(EINVAL),
        };
        self.with_records(|_| threshold.store(value, Relaxed))
    }

    pub(crate) fn reset_runners_up(&self) -> Result {
        self.with_records(|records| {
            records.runners_up.clear();
            self.seen.clear();
        })
    }

    pub(crate) fn reset_functions(&self) -> Result {
        let mut retired = self.retired_functions.lock();
        self.with_records(|_| {
            self.functions.clear();
            // A chain that has been seen does not get as far as the function table.
            self.seen.clear();
        })?;
        *retired = KVVec::new();
        Ok(())
    }
}

/// A threshold as users see it: 0 for off.
fn threshold(stored: &AtomicUsize) -> usize {
    Some(stored.load(Relaxed))
        .filter(|&bytes| bytes != OFF)
        .unwrap_or(0)
}

impl DeathListener for Tracer {
    fn current_died(&self) {
        self.exited
            .add(task::current_stack_used() as usize, THREAD_SIZE);
    }
}
