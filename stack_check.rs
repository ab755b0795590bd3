// SPDX-License-Identifier: GPL-2.0

//! The stack tracer: the check of each call's depth, and what is recorded of deep ones.
//!
//! The trampoline returns at once unless a call is deeper than the maximum or the floor, or in a
//! recording new or deeper than before. The other calls come to [`hook`], where lock-free tables
//! skip those that would change nothing. The rest are unwound into a per-CPU chain, under the
//! reentrancy guard, and only then is the one lock taken, to copy that chain into the [`Tables`].
//! Readers copy it out again under the same lock, and name its addresses afterwards.

mod call_table;
pub(crate) mod chain;
mod chain_cache;
pub(crate) mod control;
mod function_ids;
mod function_table;
pub(crate) mod histogram;
mod hook;
pub(crate) mod lean;
mod limits;
mod random_offset;
pub(crate) mod recording;
pub(crate) mod report;
mod runners_up;
mod search;
mod settings;
mod through;
mod unload;
mod warning;

use crate::{
    arch::{call_cache::CallCache, StackKind, Unwinder},
    common::{stats::Stats, symbols::Symbols},
    kapi::{
        alloc::{array, zeroed, zeroed_words, Array, Words},
        cpu::cond_resched_killable,
        fs::poll::Events,
        sync::{
            cpu_local::{CpuLocal, HookGuard},
            hook_lock::HookLock,
        },
        task::{paint, MAX_RANDOM_OFFSET, THREAD_SIZE},
        trace::tracepoint::{Switch, SwitchListener},
    },
};
use call_table::CallTable;
use chain::Chain;
use chain_cache::ChainCache;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use function_ids::FunctionIds;
use function_table::FunctionTable;
use histogram::Histogram;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use lean::samples::Samples;
use limits::{CurrentLimits, OFF};
use random_offset::RandomOffset;
use runners_up::RunnersUp;
use through::{
    entry_points::{self, EntryPoint},
    patterns::Patterns,
    Through,
};
use unload::UnloadedFunction;

impl StackKind {
    const ALL: [Self; 2] = [Self::Task, Self::Irq];

    /// Picks this kind's element of a pair, in which the task stacks' comes first.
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

    /// What the names of this kind's files end in.
    fn suffix(self) -> &'static str {
        match self {
            Self::Task => "",
            Self::Irq => "_irq",
        }
    }
}

/// Each CPU's unwinder, and the chain that it fills.
#[derive(Zeroable)]
struct Scratch {
    unwinder: Unwinder,
    chain: Chain,
}

/// The deepest chains of one kind of stack.
#[derive(Zeroable)]
struct Deepest {
    /// The chain that set the maximum.
    chain: Chain,
    /// The last chain that was unwound, if there was no room on the stack to unwind `chain`.
    last_unwound: Chain,
    /// The chain that is waiting to be printed as a warning.
    to_warn_of: Chain,
}

/// The chains that every tracer keeps.
#[derive(Zeroable)]
struct Chains {
    deepest: [Deepest; 2],
    /// The runners-up of task stacks.
    runners_up: RunnersUp,
    function_ids: FunctionIds,
}

/// The tables that only a recording has.
#[derive(Zeroable)]
struct RecordingTables {
    irq_runners_up: RunnersUp,
    random_offset: RandomOffset,
    /// The deepest call on each kind of stack, with the random offset that it really had.
    deepest_call: [usize; 2],
    /// As `deepest_call`, but with the calls of interrupts that arrived inside the hook.
    deepest_with_hook: [usize; 2],
}

/// The tables that are read and written only under the lock.
struct Tables {
    chains: KVBox<Chains>,
    recording: Option<KVBox<RecordingTables>>,
    entry_points: Option<KVBox<[EntryPoint; entry_points::SLOTS]>>,
    /// Only a lean recording has any.
    samples: Option<KVBox<Samples>>,
    /// Whether this tracer sets the trampoline's limits. Only one does at a time.
    is_attached: bool,
}

impl Tables {
    /// Interrupt stacks have runners-up only in a recording.
    fn runners_up(&self, kind: StackKind) -> Option<&RunnersUp> {
        match kind {
            StackKind::Task => Some(&self.chains.runners_up),
            StackKind::Irq => Some(&self.recording.as_ref()?.irq_runners_up),
        }
    }

    /// Only a recording through chosen code has any.
    fn entry_points_mut(&mut self) -> &mut [EntryPoint] {
        (self.entry_points.as_mut()).map_or(&mut [], |table| &mut **table)
    }

    fn runners_up_and_ids(
        &mut self,
        kind: StackKind,
    ) -> Option<(&mut RunnersUp, &mut FunctionIds)> {
        let chains = &mut *self.chains;
        let runners_up = match kind {
            StackKind::Task => &mut chains.runners_up,
            StackKind::Irq => &mut self.recording.as_mut()?.irq_runners_up,
        };
        Some((runners_up, &mut chains.function_ids))
    }
}

/// The calls that a recording with a floor has seen.
struct Calls {
    table: CallTable<Words<{ call_table::WORDS }>>,
    cache: Arc<CallCache>,
}

type Functions = FunctionTable<Words<{ function_table::SLOTS }>>;

/// All that the stack tracer knows, for the files or for one recording.
///
/// The atomics and the lock-free tables change only under `tables`, but for a maximum that the hook
/// raises when it has no room to take the lock.
pub(crate) struct Tracer {
    is_paused: AtomicBool,
    /// How many more calls lean mode samples, however shallow they are.
    calls_to_sample: AtomicUsize,
    max_size: [AtomicUsize; 2],
    floor: AtomicUsize,
    limits: CurrentLimits,
    /// The most that the random offset adds, once a recording has measured it.
    random_span: AtomicUsize,
    warn_size: AtomicUsize,
    functions: [Option<Functions>; 2],
    calls: Option<Calls>,
    through: Option<Through>,
    chain_cache: ChainCache<Array<AtomicU64>>,
    scratch: CpuLocal<Scratch>,
    tables: HookLock<Tables>,
    /// Set once the tables have gone to the console of a dying kernel.
    crashed: AtomicBool,
    /// The peaks of the threads that have exited.
    pub(crate) exited: Histogram,
    /// Counts the maxima above `warn_size`, for `poll`.
    pub(crate) warnings: Events,
    stats: Arc<Stats>,
    symbols: Arc<Symbols>,
    /// The deepest entries of unloaded functions, sorted by name. Locked after `symbols`.
    unloaded_functions: Pin<KBox<Mutex<KVVec<UnloadedFunction>>>>,
}

impl Tracer {
    /// The tracer that the text files control.
    pub(crate) fn new(symbols: Arc<Symbols>, stats: Arc<Stats>) -> Result<Arc<Self>> {
        Self::allocate(symbols, stats, None, None, None)
    }

    /// The tracer of a recording, which starts paused.
    ///
    /// Fails with `EINVAL` for a floor beyond the stack, or for none with `through`, which needs the calls.
    fn for_recording(
        symbols: Arc<Symbols>,
        stats: Arc<Stats>,
        floor: usize,
        through: Patterns,
    ) -> Result<Arc<Self>> {
        let through = match (through.is_empty(), floor) {
            (true, _) => None,
            (false, 0) => return Err(EINVAL),
            (false, _) => Some(Through::new(through)?),
        };
        let calls = || -> Result<Calls> {
            Ok(Calls {
                table: CallTable::new(zeroed_words()?),
                cache: Arc::new(CallCache::new()?, GFP_KERNEL)?,
            })
        };
        let calls = (floor != 0).then(calls).transpose()?;
        let tracer = Self::allocate(symbols, stats, Some(zeroed()?), calls, through)?;
        tracer.set_floor(floor)?;
        Ok(tracer)
    }

    fn allocate(
        symbols: Arc<Symbols>,
        stats: Arc<Stats>,
        recording: Option<KVBox<RecordingTables>>,
        calls: Option<Calls>,
        through: Option<Through>,
    ) -> Result<Arc<Self>> {
        let is_recording = recording.is_some();
        let functions = || zeroed_words().map(FunctionTable::new);
        // A recording caches shallow chains too, and their depth is not part of their key.
        let (chains, ways) = match is_recording {
            true => (1 << 16, 32),
            false => (1 << 14, 4),
        };
        let chain_cache = array(chains * chain_cache::ENTRY_WORDS, AtomicU64::default);
        let tables = Tables {
            chains: zeroed()?,
            recording,
            entry_points: through.is_some().then(zeroed).transpose()?,
            samples: None,
            is_attached: !is_recording,
        };
        let tracer = Self {
            is_paused: AtomicBool::new(is_recording),
            calls_to_sample: AtomicUsize::new(0),
            max_size: Default::default(),
            floor: AtomicUsize::new(OFF),
            limits: CurrentLimits::new(),
            random_span: AtomicUsize::new(0),
            warn_size: AtomicUsize::new(OFF),
            functions: [
                Some(functions()?),
                is_recording.then(functions).transpose()?,
            ],
            calls,
            through,
            chain_cache: ChainCache::new(chain_cache.ok_or(ENOMEM)?, ways),
            scratch: CpuLocal::new()?,
            tables: HookLock::new(tables),
            crashed: AtomicBool::new(false),
            exited: Histogram::default(),
            warnings: Events::new()?,
            stats,
            symbols,
            unloaded_functions: KBox::pin_init(new_mutex!(KVVec::new()), GFP_KERNEL)?,
        };
        Ok(Arc::new(tracer, GFP_KERNEL)?)
    }

    /// Runs `work` under the lock, from process context. It must be short.
    fn with_tables<R>(&self, mut work: impl FnMut(&mut Tables) -> R) -> Result<R> {
        loop {
            let attempt = self.scratch.enter(|guard, _| {
                let mut tables = self.tables.lock(guard)?;
                let result = work(&mut tables);
                self.update_limits(&tables);
                Some(result)
            });
            match attempt {
                Ok(Some(result)) => return Ok(result),
                _ => cond_resched_killable()?,
            }
        }
    }

    /// Calls `visit` with a copy of each entry point that has a chain.
    fn each_entry_point(&self, mut visit: impl FnMut(&EntryPoint) -> Result) -> Result {
        let mut copy = zeroed::<EntryPoint>()?;
        for index in (0..entry_points::SLOTS).filter(|_| self.through.is_some()) {
            self.with_tables(|tables| {
                (tables.entry_points_mut().get(index)).inspect(|it| copy.copy_from(it));
            })?;
            if copy.deepest().len() != 0 {
                visit(&copy)?;
            }
        }
        Ok(())
    }

    /// As [`Self::with_tables`], for work that must be done even if the task has been killed.
    fn with_tables_unkillable(&self, mut work: impl FnMut(&mut Tables)) {
        while self.with_tables(&mut work).is_err() {}
    }

    fn set_attached(&self, is_attached: bool) {
        self.with_tables_unkillable(|tables| tables.is_attached = is_attached);
    }

    /// Once this has paused the tracer, no table changes.
    fn set_paused(&self, is_paused: bool) {
        self.with_tables_unkillable(|_| self.is_paused.store(is_paused, Relaxed));
    }

    /// Takes the random offset from the samples so far. Returns whether they are enough.
    fn learn_random_span(&self) -> Result<bool> {
        self.with_tables(|tables| {
            tables.recording.as_ref().is_some_and(|recording| {
                let offset = &recording.random_offset;
                self.random_span.store(offset.span() as usize, Relaxed);
                offset.is_known(MAX_RANDOM_OFFSET)
            })
        })
    }

    /// The most that the depths in this tracer's tables can exceed real ones.
    #[inline]
    fn random_span(&self, kind: StackKind) -> usize {
        *kind.of(&[self.random_span.load(Relaxed), 0])
    }

    /// The table of functions, if a call at this depth belongs in one.
    #[inline]
    fn functions_at(&self, kind: StackKind, depth: usize) -> Option<&Functions> {
        (kind.of(&self.functions).as_ref()).filter(|_| depth > self.floor.load(Relaxed))
    }

    /// Each function's address and deepest entry on this kind of stack, in no order.
    fn function_depths(&self, kind: StackKind) -> impl Iterator<Item = (usize, usize)> + '_ {
        kind.of(&self.functions).iter().flat_map(Functions::entries)
    }

    #[inline]
    pub(crate) fn max_size(&self, kind: StackKind) -> usize {
        kind.of(&self.max_size).load(Relaxed)
    }
}

impl SwitchListener for Tracer {
    #[inline]
    fn switching(&self, _: &HookGuard, switch: Switch<'_>) {
        if switch.is_final() {
            self.exited.add(paint::current_lifetime_peak(), THREAD_SIZE);
        }
    }
}
