// SPDX-License-Identifier: GPL-2.0

//! The hooks: each CPU's timer, the other handlers of its hard interrupts, and its scheduler.

use super::{
    event::{Cause, Event, Queue, Sample},
    lateness::{Lateness, Span},
    unscheduled::Unscheduled,
};
use crate::{
    arch::layout::Location,
    common::{
        stats::Counter,
        symbols::{Names, Symbols},
    },
    kapi::{
        alloc::{array, Array},
        cpu::{now_ns, possible_cpus, this_cpu},
        fs::text::Text,
        sync::{
            cpu_local::{CpuLocal, HookGuard},
            hook_lock::HookLock,
        },
        task::{with_current, TaskExt},
        timer::{is_kernel_preemptible, Interrupted, Preemption, TimerListener},
        trace::{
            irq_handlers::HandlerListener,
            schedule::{need_resched, set_need_resched, ScheduleListener},
        },
    },
};
use core::{
    num::NonZeroUsize,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use kernel::{prelude::*, sync::Arc};

/// The queue's room. When the whole machine stalls, every CPU adds an event.
const BASE_EVENTS: usize = 1024;
const EVENTS_PER_CPU: usize = 32;

/// A section gets a backtrace if it is seen to last this many periods.
const MIN_PERIODS: u64 = 2;

/// The sections to look for. Lateness is reported for each, since it also shows stalls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    IrqsOff,
    /// This includes code with interrupts off. Whether that had preemption off too cannot be told,
    /// since the instruction that lowers the count may come before the interrupt.
    PreemptOff,
}

#[derive(Zeroable)]
struct Cpu {
    lateness: Lateness,
    unscheduled: Unscheduled,
    unscheduled_sample: Sample,
    /// Not on the stack, which may be the deep one of a task.
    scratch: Sample,
}

pub(super) struct Sampler {
    kind: Kind,
    period: u64,
    cpus: CpuLocal<Cpu>,
    /// Each CPU's time between expiries, or 0 while it has no timer.
    pauses: Array<AtomicU64>,
    queue: HookLock<Queue>,
    lost: Counter,
    symbols: Arc<Symbols>,
}

/// Where the kernel was interrupted, unless it was idle and so may have been slow to wake up.
fn busy_address(interrupted: Interrupted) -> Option<usize> {
    match interrupted {
        Interrupted::Kernel {
            address,
            in_softirq,
        } => (in_softirq || !with_current(TaskExt::is_idle_task)).then_some(address),
        Interrupted::User => None,
    }
}

impl Sampler {
    pub(super) fn new(kind: Kind, period: u64, symbols: Arc<Symbols>) -> Result<Arc<Self>> {
        let sampler = Self {
            kind,
            period,
            cpus: CpuLocal::new()?,
            pauses: array(possible_cpus(), AtomicU64::default).ok_or(ENOMEM)?,
            queue: HookLock::new(Queue::new(BASE_EVENTS + EVENTS_PER_CPU * possible_cpus())?),
            lost: Counter::default(),
            symbols,
        };
        Ok(Arc::new(sampler, GFP_KERNEL)?)
    }

    /// Writes the events that are in the queue now, and takes them out of it.
    pub(super) fn drain(&self, out: &mut Text, names: &mut Names<'_>) {
        let len = (self.cpus).enter_until_some(|guard| Some(self.queue.lock(guard)?.len()));
        let mut event = Event::EMPTY;
        for _ in 0..len {
            let has_popped = self.cpus.enter_until_some(|guard| {
                Some(
                    self.queue
                        .lock(guard)?
                        .pop()
                        .map(|it| event = *it)
                        .is_some(),
                )
            });
            // An event that does not fit must not leave half a line.
            let mut text = Text::new();
            if has_popped
                && (event
                    .show(&mut text, names)
                    .and_then(|()| out.append(&text)))
                .is_err()
            {
                self.lost.count();
            }
        }
    }

    pub(super) fn show_state(&self, out: &mut Text) -> Result {
        let pauses = self.pauses.iter().map(|pause| pause.load(Relaxed));
        writeln!(out, "cpus {}", pauses.clone().filter(|&it| it != 0).count())?;
        writeln!(out, "period {}", pauses.max().unwrap_or(0))?;
        writeln!(out, "lost {}", self.lost.get())
    }

    fn publish_pause(&self, pause: u64) {
        // The CPUs share cache lines here, and the pause seldom changes.
        let own = self.pauses.get(this_cpu() as usize);
        if let Some(own) = own.filter(|own| own.load(Relaxed) != pause) {
            own.store(pause, Relaxed);
        }
    }

    fn is_long(&self, span: &Span) -> bool {
        span.end.saturating_sub(span.start) >= MIN_PERIODS * self.period
    }

    fn push(&self, guard: &HookGuard, cause: Cause, span: Span, sample: &Sample) {
        let queue = self.queue.lock(guard);
        if (queue.and_then(|mut queue| queue.push(cause, this_cpu(), span, sample))).is_none() {
            self.lost.count();
        }
    }

    /// Reports how long the timer has waited, if this is the first interrupt since it was due.
    fn check_lateness(&self, guard: &HookGuard, cpu: &mut Cpu, now: u64) {
        let Some(interrupted) = Interrupted::get(guard) else {
            return;
        };
        let Some(span) = cpu.lateness.interrupted(now) else {
            return;
        };
        cpu.scratch.reset(self.symbols.epoch());
        let cause = match busy_address(interrupted) {
            None => Cause::Stall,
            Some(_) if !self.is_long(&span) => Cause::Late,
            Some(address) => {
                cpu.scratch.unwind(guard, Location::interrupted_at(address));
                Cause::IrqsOff
            }
        };
        self.push(guard, cause, span, &cpu.scratch);
    }

    /// Begins, extends or ends the stretch in which this CPU cannot schedule.
    fn check_preemption(&self, guard: &HookGuard, cpu: &mut Cpu, now: u64, preemption: Preemption) {
        let due = cpu.lateness.due();
        let is_late = now >= due + cpu.lateness.pause();
        let is_held = preemption != Preemption::On || is_late;
        let address = Interrupted::get(guard)
            .and_then(busy_address)
            .filter(|_| is_held);
        // The flag also tells of a call of the scheduler that the hook has not seen.
        if cpu.unscheduled.is_open() && (address.is_none() || !need_resched(guard)) {
            self.end_unscheduled(guard, cpu, 0, None);
        }
        let Some(address) = address else {
            return;
        };
        let held = if is_late { due..now } else { now..now };
        if !cpu.unscheduled.is_open() {
            cpu.unscheduled_sample.reset(self.symbols.epoch());
        }
        if (cpu.unscheduled).extend(held, preemption == Preemption::InSoftirq) {
            cpu.unscheduled_sample.reset(self.symbols.epoch());
            (cpu.unscheduled_sample).unwind(guard, Location::interrupted_at(address));
        }
        set_need_resched(guard);
    }

    /// Reports the stretch if it is long. `scheduler` is the caller's way back to `__schedule()`.
    fn end_unscheduled(
        &self,
        guard: &HookGuard,
        cpu: &mut Cpu,
        end: u64,
        scheduler: Option<usize>,
    ) {
        let is_softirq = cpu.unscheduled.is_mostly_softirq();
        let (span, on_time) = cpu.unscheduled.close(end);
        if !self.is_long(&span) {
            return;
        }
        cpu.scratch.reset(self.symbols.epoch());
        // The events of its lateness have the backtraces, unless those were stalls.
        if on_time <= self.period {
            return self.push(guard, Cause::PreemptOff, span, &cpu.scratch);
        }
        // Only `preempt_enable()` schedules from within the code that held the CPU. The return
        // from an interrupt schedules from code that had preemption on.
        let scheduler = scheduler.filter(|_| !is_softirq && is_kernel_preemptible());
        if scheduler.is_some_and(|it| cpu.scratch.unwind(guard, Location::after_call(it)))
            && !cpu.scratch.has_interrupted_frame()
        {
            self.push(guard, Cause::PreemptOff, span, &cpu.scratch);
        } else {
            self.push(
                guard,
                Cause::PreemptOffSampled,
                span,
                &cpu.unscheduled_sample,
            );
        }
    }
}

impl TimerListener for Sampler {
    fn starting(&self) -> u64 {
        let lateness = Lateness::start(now_ns(), self.period);
        let due = lateness.due();
        // It fails only in an NMI, inside another hook of ours, or on a CPU that is offline.
        let _ = self.cpus.enter(|_, cpu| cpu.lateness = lateness);
        self.publish_pause(self.period);
        due
    }

    fn expired(&self, preemption: Preemption) -> u64 {
        let began = now_ns();
        let due = self.cpus.enter(|guard, cpu| {
            self.check_lateness(guard, cpu, began);
            if self.kind == Kind::PreemptOff {
                self.check_preemption(guard, cpu, began, preemption);
            }
            if let Some(span) = cpu.lateness.rearm(began, now_ns()) {
                cpu.scratch.reset(self.symbols.epoch());
                self.push(guard, Cause::Stall, span, &cpu.scratch);
            }
            self.publish_pause(cpu.lateness.pause());
            cpu.lateness.due()
        });
        due.unwrap_or(began + self.period)
    }

    fn stopped(&self) {
        let _ = self.cpus.enter(|_, cpu| {
            (cpu.lateness, cpu.unscheduled) = Default::default();
        });
        self.publish_pause(0);
    }
}

impl HandlerListener for Sampler {
    fn handler_changed(&self, next: Option<NonZeroUsize>) {
        let _ = self.cpus.enter(|guard, cpu| {
            let now = now_ns();
            if let Some((handler, span)) = cpu.lateness.switch_handler(now, next) {
                cpu.scratch.reset(self.symbols.epoch());
                let _ = cpu.scratch.push(Location::interrupted_at(handler.get()));
                self.push(guard, Cause::Handler, span, &cpu.scratch);
            }
            // The timer's interrupt may come only after this one has begun its softirqs.
            if next.is_some() {
                self.check_lateness(guard, cpu, now);
            }
        });
    }
}

impl ScheduleListener for Sampler {
    fn scheduling(&self, return_address: usize) {
        let _ = self.cpus.enter(|guard, cpu| {
            if cpu.unscheduled.is_open() {
                // Had the CPU been running past the timer's expiry, that would have come first.
                let end = now_ns().min(cpu.lateness.due());
                self.end_unscheduled(guard, cpu, end, Some(return_address));
            }
        });
    }
}
