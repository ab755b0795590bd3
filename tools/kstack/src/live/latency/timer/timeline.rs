// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Makes sections of the module's events, without the time for which their code is not to blame.
//!
//! A hypervisor or the firmware can stop a CPU within a short section, which then looks long. If
//! all CPUs were late together, the machine is taken to have stood still, provided that it is seen
//! to stall for about as long. Otherwise they have waited for each other.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::super::{Kind, Section, holder};
use crate::model::recording::Location;

/// How long a delay is kept for the sections that end after it.
const KEPT_NS: u64 = 10_000_000_000;

/// A machine is taken to stall for up to this many times the longest that it has been seen to.
const STALL_FACTOR: u64 = 4;

/// What a section has for a vector if it is a hard interrupt's handler.
const HARDIRQ: &str = "hardirq";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The timer was late, but not because of the code that it interrupted.
    Stall,
    /// The timer was late in the kernel, and the module has not looked where.
    Late,
    IrqsOff,
    Handler,
    PreemptOff {
        is_sampled: bool,
    },
}

#[derive(Clone)]
pub struct Event {
    pub cause: Cause,
    pub cpu: u32,
    /// In nanoseconds.
    pub span: Range<u64>,
    pub pid: u32,
    pub comm: String,
    /// As text, since on a machine that stalls most events come to nothing.
    pub stack: Vec<String>,
}

/// An event in which a CPU took no interrupt. Those of one CPU do not overlap.
struct Delay {
    event: Event,
    /// From when it may have taken none: the timer notices that only once it is due.
    earliest: u64,
}

/// The state of the timers, with times in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub online_cpus: usize,
    pub period: u64,
    /// The shortest section or stall that is wanted.
    pub min: u64,
}

#[derive(Default)]
pub struct Found {
    pub sections: Vec<Section>,
    pub stalls_us: Vec<u64>,
}

pub struct Timeline {
    kind: Kind,
    limits: Limits,
    longest_stall: u64,
    /// For each CPU, oldest first.
    delays: BTreeMap<u32, VecDeque<Delay>>,
    /// The last batch, for which the other CPUs' events may be in the next.
    pending: Vec<Event>,
}

fn length(span: &Range<u64>) -> u64 {
    span.end.saturating_sub(span.start)
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Timeline {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            limits: Limits::default(),
            longest_stall: 0,
            delays: BTreeMap::new(),
            pending: Vec::new(),
        }
    }

    /// Adds a batch of events, and returns what was in the batch before it.
    pub fn add(&mut self, mut events: Vec<Event>, limits: Limits) -> Found {
        self.limits = limits;
        // An interrupt's own entry and exit are short, and the code below them is not to blame.
        for event in events.iter_mut().filter(|it| it.cause == Cause::IrqsOff) {
            if event
                .stack
                .first()
                .is_some_and(|it| holder::ends_interrupt(it))
            {
                event.cause = Cause::Stall;
            }
        }
        let is_delay = |event: &&Event| !matches!(event.cause, Cause::PreemptOff { .. });
        for event in events.iter().filter(is_delay) {
            if event.cause == Cause::Stall {
                self.longest_stall = self.longest_stall.max(length(&event.span));
            }
            let delays = self.delays.entry(event.cpu).or_default();
            let last_end = delays.back().map_or(0, |last| last.event.span.end);
            delays.push_back(Delay {
                earliest: event.span.start.saturating_sub(limits.period).max(last_end),
                event: event.clone(),
            });
        }
        let settled = std::mem::replace(&mut self.pending, events);
        let mut found = Found::default();
        settled.iter().for_each(|it| self.settle(it, &mut found));

        let now = settled.last().map_or(0, |last| last.span.end);
        for delays in self.delays.values_mut() {
            delays.drain(..delays.partition_point(|it| it.event.span.end + KEPT_NS < now));
        }
        found
    }

    fn delays_in(&self, cpu: u32, span: &Range<u64>) -> impl Iterator<Item = &Delay> {
        let delays = self.delays.get(&cpu).into_iter();
        delays.flat_map(|delays| {
            let first = delays.partition_point(|it| it.event.span.end <= span.start);
            (delays.range(first..)).take_while(|it| it.earliest < span.end)
        })
    }

    fn could_stall(&self, time: u64) -> bool {
        time <= STALL_FACTOR * self.longest_stall
    }

    /// For how much of `span`, in which `cpu` took no interrupt, the whole machine stood still.
    fn stopped_time(&self, cpu: u32, span: &Range<u64>) -> u64 {
        let mut changes = Vec::new();
        for &other in self.delays.keys().filter(|&&other| other != cpu) {
            for delay in self.delays_in(other, span) {
                let shared = overlap(&(delay.earliest..delay.event.span.end), span);
                changes.extend([(shared.start, 1), (shared.end, -1)]);
            }
        }
        changes.sort_unstable();
        let (mut total, mut since, mut late) = (0, 0, 0);
        for (time, change) in changes {
            if late > 0 && late + 1 >= self.limits.online_cpus as i64 {
                total += time - since;
            }
            (since, late) = (time, late + change);
        }
        if self.could_stall(total) { total } else { 0 }
    }

    /// How much of a stretch without scheduling went to stalls and to hard interrupts.
    fn foreign_time(&self, event: &Event) -> u64 {
        let times = self.delays_in(event.cpu, &event.span).map(|delay| {
            let shared = overlap(&delay.event.span, &event.span);
            let widest = overlap(&(delay.earliest..delay.event.span.end), &event.span);
            match delay.event.cause {
                Cause::Stall => length(&widest),
                Cause::Handler => length(&shared),
                Cause::Late if self.could_stall(length(&shared)) => length(&widest),
                _ => self.stopped_time(event.cpu, &widest),
            }
        });
        times.sum()
    }

    fn settle(&self, event: &Event, found: &mut Found) {
        if length(&event.span) < self.limits.min {
            return;
        }
        let mut named = event;
        let excluded = match event.cause {
            Cause::Stall => return found.stalls_us.push(length(&event.span) / 1000),
            Cause::Late => return,
            // The module reports the same time as a stretch without scheduling.
            Cause::IrqsOff if self.kind != Kind::Irqsoff => return,
            Cause::IrqsOff | Cause::Handler => self.stopped_time(event.cpu, &event.span),
            Cause::PreemptOff { .. } => {
                // The timer cannot sample code that has interrupts off, but sees where that ends.
                let delays = self.delays_in(event.cpu, &event.span).map(|it| &it.event);
                let share = |it: &&Event| length(&overlap(&it.span, &event.span));
                let masked = delays
                    .filter(|it| it.cause == Cause::IrqsOff)
                    .max_by_key(share);
                let is_most =
                    |it: &&Event| event.stack.is_empty() || 2 * share(it) > length(&event.span);
                named = masked.filter(is_most).unwrap_or(event);
                self.foreign_time(event)
            }
        };
        let duration = length(&event.span).saturating_sub(excluded);
        if duration < self.limits.min || named.stack.is_empty() {
            return;
        }
        let section = Section {
            duration_us: duration / 1000,
            cpu: event.cpu,
            pid: event.pid,
            comm: event.comm.clone(),
            ..Section::default()
        };
        let stack: Vec<_> = named
            .stack
            .iter()
            .map(|it| Location::from_text(it))
            .collect();
        found.sections.push(match named.cause {
            Cause::Handler => Section {
                holder: stack.first().cloned(),
                vector: Some(HARDIRQ.to_owned()),
                ..section
            },
            Cause::PreemptOff { is_sampled: true } => Section {
                holder: holder::find(&stack).cloned(),
                stack,
                sampled: true,
                ..section
            },
            _ => {
                let stack = holder::without_scheduler(&stack);
                Section {
                    holder: holder::find(stack).cloned(),
                    ended: stack.first().cloned(),
                    stack: stack.to_vec(),
                    ..section
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::Cause::{Handler, IrqsOff, Stall};
    use super::*;

    const PREEMPT_OFF: Cause = Cause::PreemptOff { is_sampled: false };

    fn event(cause: Cause, cpu: u32, micros: Range<u64>, frames: &str) -> Event {
        Event {
            cause,
            cpu,
            span: micros.start * 1000..micros.end * 1000,
            pid: 1,
            comm: String::new(),
            stack: frames.split_whitespace().map(str::to_owned).collect(),
        }
    }

    /// Each section as `HOLDER MICROSECONDS`.
    fn sections(kind: Kind, cpus: usize, batches: Vec<Vec<Event>>) -> String {
        let limits = Limits {
            online_cpus: cpus,
            period: 100_000,
            min: 0,
        };
        let mut timeline = Timeline::new(kind);
        let batches = batches.into_iter().chain([Vec::new()]);
        let found = batches.flat_map(|batch| timeline.add(batch, limits).sections);
        let texts = found.map(|it| format!("{} {}", it.holder.unwrap().function, it.duration_us));
        texts.collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn time_in_which_the_whole_machine_stood_still_is_left_out() {
        let held = || event(IrqsOff, 0, 1000..6000, "_raw_spin_unlock_irq a");
        let stall = |cpu, micros| event(Stall, cpu, micros, "");
        let irqsoff = |cpus, batches| sections(Kind::Irqsoff, cpus, batches);

        assert_eq!(irqsoff(1, vec![vec![held()]]), "a 5000");
        let in_exit = event(IrqsOff, 0, 1000..6000, "handle_softirqs+0x78/0x330 a");
        assert_eq!(irqsoff(1, vec![vec![in_exit]]), "");
        // The stall began up to one period before the timer was due.
        assert_eq!(
            irqsoff(2, vec![vec![stall(1, 2100..4000), held()]]),
            "a 3000"
        );
        assert_eq!(
            irqsoff(2, vec![vec![held()], vec![stall(1, 1050..6010)]]),
            "a 0"
        );
        // The third CPU ran all the time, and then only for a part of it.
        assert_eq!(
            irqsoff(3, vec![vec![stall(1, 900..6000), held()]]),
            "a 5000"
        );
        let all = vec![stall(1, 900..6000), stall(2, 5100..6000), held()];
        assert_eq!(irqsoff(3, vec![all]), "a 4000");
        // The other CPU waits for the lock, unless the machine is one that stalls for so long.
        let waiter = event(IrqsOff, 1, 1000..6000, "b");
        let both = vec![held(), waiter];
        assert_eq!(irqsoff(2, vec![both.clone()]), "a 5000, b 5000");
        let with_stall = |micros| irqsoff(2, vec![both.clone(), vec![stall(1, micros)]]);
        assert_eq!(with_stall(7000..7300), "a 5000, b 5000");
        assert_eq!(with_stall(7000..9000), "a 0, b 0");
    }

    #[test]
    fn a_stretch_without_scheduling_is_not_blamed_for_stalls_or_handlers() {
        let events = vec![
            event(Stall, 0, 2100..3000, ""),
            event(Handler, 0, 4000..4700, "handler"),
            event(PREEMPT_OFF, 0, 1000..6000, "__schedule preempt_schedule a"),
        ];
        let found = sections(Kind::Preemptoff, 2, vec![events]);
        assert_eq!(found, "handler 700, a 3300");
    }

    #[test]
    fn a_stretch_that_is_mostly_without_interrupts_is_listed_once_under_that_code() {
        let found = |masked| {
            let whole = event(PREEMPT_OFF, 0, 1000..6000, "outer");
            let batches = vec![vec![event(IrqsOff, 0, masked, "inner")], vec![whole]];
            sections(Kind::Preemptirqsoff, 1, batches)
        };
        assert_eq!(found(1000..5900), "inner 5000");
        assert_eq!(found(1000..2000), "outer 5000");
    }
}
