// SPDX-License-Identifier: GPL-2.0

//! How far down each stack was written during a recording, by any code at all.
//!
//! A thread's stack is painted when it first gets a CPU, and measured when it dies or the recording
//! ends. The deepest stacks are copied, because the return addresses that are left on them tell which
//! code went that deep.

use super::report::write_return_addresses;
use crate::{
    arch::irq_stack,
    common::{
        stats::Stats,
        symbols::{Escaped, Names},
        task_index::TaskIndex,
    },
    kapi::{
        alloc::{array, zeroed, Array},
        compat::ARef,
        cpu::{cond_resched_killable, possible_cpus, this_cpu},
        fs::text::Text,
        sync::{
            cpu_local::{CpuLocal, HookGuard},
            hook_lock::HookLock,
        },
        task::{
            self,
            paint::{current_peak, NextTask, Painted, StackCopy},
            Comm, TaskExt, THREAD_SIZE,
        },
        trace::tracepoint::{Switch, SwitchListener},
    },
    stack_check::{
        histogram::Histogram,
        report::{write_histogram, write_thread},
    },
};
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    task::Task,
};

/// How many of the threads that have exited are listed.
const MAX_EXITED: usize = 256;

/// The stacks of which the one with the highest peak is copied. Only a user thread's has a random offset.
#[derive(Clone, Copy)]
enum Group {
    User,
    Kernel,
    Irq,
}

const GROUP_NAMES: [&str; 3] = ["user", "kernel", "interrupt"];

/// The states of a CPU's interrupt stack. It is 0 until that CPU first switches tasks.
const NOT_PAINTED: u8 = 1;
const PAINTED: u8 = 2;

#[derive(Clone, Copy, Zeroable)]
struct Peak {
    used: usize,
    /// The thread's id in the initial namespace, or the CPU.
    id: i32,
    comm: Comm,
}

impl Peak {
    fn of(task: &Task, used: usize) -> (Self, Group) {
        let (id, comm) = (task.global_tid(), task.comm());
        let group = match task.is_kernel_thread() {
            true => Group::Kernel,
            false => Group::User,
        };
        (Self { used, id, comm }, group)
    }
}

/// The highest peak of a [`Group`], and a copy of its stack.
#[derive(Zeroable)]
struct Highest {
    peak: Peak,
    is_written: bool,
    stack: StackCopy,
}

#[derive(Zeroable)]
struct Tables {
    highest: [Highest; GROUP_NAMES.len()],
    /// The highest first.
    exited: [Peak; MAX_EXITED],
}

impl Tables {
    /// Keeps the highest peak of each group. `copy` runs only if this is the group's highest peak.
    fn add_peak(&mut self, (peak, group): (Peak, Group), copy: impl FnOnce(&mut StackCopy)) {
        let highest = self.highest.get_mut(group as usize);
        if let Some(highest) = highest.filter(|highest| peak.used > highest.peak.used) {
            (highest.peak, highest.is_written) = (peak, false);
            copy(&mut highest.stack);
        }
    }

    fn add_exited(&mut self, peak: Peak) {
        if self.exited.last().is_some_and(|it| it.used >= peak.used) {
            return;
        }
        let rank = self.exited.partition_point(|other| other.used >= peak.used);
        let mut carried = peak;
        for slot in self.exited.get_mut(rank..).unwrap_or_default() {
            carried = core::mem::replace(slot, carried);
            if carried.used == 0 {
                break;
            }
        }
    }
}

struct Measured {
    tables: KVBox<Tables>,
    /// The task at each slot of [`Peaks::painted`].
    tasks: Array<Option<ARef<Task>>>,
}

/// The sections of the report that are written while their addresses can be named.
struct Sections {
    highest: [Text; GROUP_NAMES.len()],
    live: Text,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Interim,
    Last,
}

#[pin_data]
pub(super) struct Peaks {
    /// The address of the task that owns the recording, whose own stack is of no interest. In a lean
    /// recording every call needs a peak, so this is `None`.
    owner: Option<usize>,
    is_finished: AtomicBool,
    to_paint: Painted,
    /// Changes under `measured`.
    painted: TaskIndex,
    irq_stacks: Array<AtomicU8>,
    measured: HookLock<Measured>,
    /// Provides the guard for taking `measured` from process context.
    context: CpuLocal<()>,
    live: Histogram,
    exited: Histogram,
    stats: Arc<Stats>,
    /// Locked after the names.
    #[pin]
    sections: Mutex<Sections>,
}

impl SwitchListener for Peaks {
    #[inline]
    fn switching(&self, guard: &HookGuard, switch: Switch<'_>) {
        if switch.is_final() {
            self.died(guard, switch.previous());
        }
        let next = switch.next();
        if self.painted.find(next.task().address()).is_none() {
            self.paint(guard, next);
        }
    }
}

impl Peaks {
    pub(super) fn new(stats: Arc<Stats>, to_paint: Painted) -> Result<Arc<Self>> {
        let painted = TaskIndex::for_all_threads().ok_or(ENOMEM)?;
        let measured = Measured {
            tables: zeroed()?,
            tasks: array(painted.slot_count(), || None).ok_or(ENOMEM)?,
        };
        let sections = Sections {
            highest: GROUP_NAMES.map(|_| Text::new()),
            live: Text::new(),
        };
        let initialiser = try_pin_init!(Self {
            owner: (to_paint == Painted::AllStacks).then(|| task::with_current(Task::address)),
            is_finished: AtomicBool::new(false),
            to_paint,
            painted,
            irq_stacks: array(possible_cpus(), AtomicU8::default).ok_or(ENOMEM)?,
            measured: HookLock::new(measured),
            context: CpuLocal::new()?,
            live: Histogram::default(),
            exited: Histogram::default(),
            stats,
            sections <- new_mutex!(sections),
        });
        Arc::pin_init(initialiser, GFP_KERNEL)
    }

    /// Each CPU comes here often, because its idle task is never painted.
    #[inline(never)]
    fn paint(&self, guard: &HookGuard, next: NextTask<'_>) {
        if self.is_finished.load(Relaxed) {
            return;
        }
        let state = self.irq_stacks.get(this_cpu() as usize);
        if let Some(state) = state.filter(|state| state.load(Relaxed) != PAINTED) {
            let is_painted = irq_stack::paint(guard);
            state.store(if is_painted { PAINTED } else { NOT_PAINTED }, Relaxed);
        }

        let task = next.task();
        if task.is_idle_task() || Some(task.address()) == self.owner {
            return;
        }
        let add = || {
            next.paint(self.to_paint);
            let mut measured = self.measured.lock(guard)?;
            let slot = self.painted.insert(task.address())?;
            measured.tasks.get_mut(slot)?.replace(task.into());
            Some(())
        };
        if (!self.painted.is_full()).then(add).flatten().is_none() {
            self.stats.peaks_missed.count();
        }
    }

    #[inline(never)]
    fn died(&self, guard: &HookGuard, task: &Task) {
        if self.painted.find(task.address()).is_none() {
            return;
        }
        let peak = Peak::of(task, current_peak(self.to_paint));
        let Some(mut measured) = self.measured.lock(guard) else {
            return self.stats.peaks_missed.count();
        };
        // The task still holds a reference to itself, so dropping ours frees nothing.
        if self.take(&mut measured, task).is_some() {
            measured.tables.add_peak(peak, |copy| {
                copy.read_task(task);
            });
            measured.tables.add_exited(peak.0);
            self.exited.add(peak.0.used, THREAD_SIZE);
        }
    }

    fn take(&self, measured: &mut Measured, task: &Task) -> Option<ARef<Task>> {
        let slot = self.painted.find(task.address())?;
        self.painted.remove(task.address());
        measured.tasks.get_mut(slot)?.take()
    }

    fn with_measured<R>(&self, mut work: impl FnMut(&mut Measured) -> R) -> R {
        (self.context).enter_until_some(|guard| Some(work(&mut *self.measured.lock(guard)?)))
    }

    /// Measures and lists the live stacks, and names what the deepest hold.
    pub(super) fn update(&self, names: &mut Names<'_>) -> Result {
        match self.is_finished.load(Relaxed) {
            true => Ok(()),
            false => self.measure(names, Pass::Interim),
        }
    }

    /// As [`Self::update`] for the last time.
    pub(super) fn finish(&self, names: &mut Names<'_>) -> Result {
        match self.is_finished.swap(true, Relaxed) {
            true => Ok(()),
            false => self.measure(names, Pass::Last),
        }
    }

    fn measure(&self, names: &mut Names<'_>, pass: Pass) -> Result {
        let is_last = pass == Pass::Last;
        let mut sections = self.sections.lock();
        let mut copy = zeroed::<StackCopy>()?;
        sections.live = Text::new();
        self.live.clear();
        for slot in self.painted.used_slots() {
            let Some((task, peak)) = self.measure_thread(slot, &mut copy)? else {
                continue;
            };
            let take = |measured: &mut Measured| self.take(measured, &task);
            if is_last && self.with_measured(take).is_none() {
                continue;
            }
            if is_last && task.has_exited() {
                self.with_measured(|measured| measured.tables.add_exited(peak));
                self.exited.add(peak.used, THREAD_SIZE);
            } else {
                write_thread(&mut sections.live, peak.id, peak.used, &peak.comm)?;
                self.live.add(peak.used, THREAD_SIZE);
            }
        }
        for (cpu, state) in self.irq_stacks.iter().enumerate() {
            match state.load(Relaxed) {
                PAINTED => self.measure_irq_stack(cpu, &mut copy),
                NOT_PAINTED if is_last => self.stats.peaks_missed.count(),
                _ => {}
            }
        }
        self.write_highest(&mut sections, &mut copy, names)
    }

    fn measure_thread(
        &self,
        slot: usize,
        copy: &mut StackCopy,
    ) -> Result<Option<(ARef<Task>, Peak)>> {
        loop {
            let hold = |measured: &mut Measured| measured.tasks.get(slot)?.clone();
            let Some(task) = self.with_measured(hold) else {
                return Ok(None);
            };
            if copy.read_task(&task).is_some() {
                let peak = Peak::of(&task, copy.peak(self.to_paint));
                self.with_measured(|measured| {
                    measured.tables.add_peak(peak, |kept| kept.copy_from(copy))
                });
                return Ok(Some((task, peak.0)));
            }
            // It is about to leave its CPU for the last time, and the probe will free its slot.
            cond_resched_killable()?;
            if self.stats.peaks_missed.get() != 0 {
                return Ok(None);
            }
        }
    }

    fn measure_irq_stack(&self, cpu: usize, copy: &mut StackCopy) {
        let Some(used) = irq_stack::copy(cpu, copy) else {
            return self.stats.peaks_missed.count();
        };
        let (id, comm) = (cpu as i32, Comm::default());
        let peak = (Peak { used, id, comm }, Group::Irq);
        self.with_measured(|measured| measured.tables.add_peak(peak, |kept| kept.copy_from(copy)));
    }

    fn write_highest(
        &self,
        sections: &mut Sections,
        copy: &mut StackCopy,
        names: &mut Names<'_>,
    ) -> Result {
        for (index, (text, group)) in sections.highest.iter_mut().zip(GROUP_NAMES).enumerate() {
            let unwritten = self.with_measured(|measured| {
                let highest = measured.tables.highest.get(index)?;
                (!highest.is_written && highest.peak.used != 0).then(|| {
                    copy.copy_from(&highest.stack);
                    highest.peak
                })
            });
            let Some(Peak { used, id, comm }) = unwritten else {
                continue;
            };
            *text = Text::new();
            writeln!(text, "== peak\n{group} {id} {used} {}", Escaped(&comm))?;
            write_return_addresses(text, names, copy.words(used))?;
            self.with_measured(|measured| {
                let highest = measured.tables.highest.get_mut(index)?;
                highest.is_written = highest.peak.used == used;
                Some(())
            });
        }
        Ok(())
    }

    /// Writes the sections of the peaks. Call it after [`Self::update`] or [`Self::finish`].
    pub(super) fn show(&self, out: &mut Text) -> Result {
        let sections = self.sections.lock();
        writeln!(out, "== stack_usage")?;
        out.append(&sections.live)?;
        writeln!(out, "== stack_usage_exited")?;
        for index in 0..MAX_EXITED {
            let peak = self.with_measured(|measured| measured.tables.exited.get(index).copied());
            if let Some(peak) = peak.filter(|peak| peak.used != 0) {
                write_thread(out, peak.id, peak.used, &peak.comm)?;
            }
        }
        writeln!(out, "== stack_histogram")?;
        write_histogram(out, &self.live, &self.exited)?;
        sections
            .highest
            .iter()
            .try_for_each(|text| out.append(text))
    }
}
