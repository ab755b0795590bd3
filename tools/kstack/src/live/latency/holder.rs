// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Finds the code to look at in a section's backtrace, by the beginnings of functions' names.

use crate::model::recording::Location;

/// Functions that only lock, unlock, or trace the masking of interrupts or preemption for their
/// caller.
const LOCKING: &[&str] = &[
    "trace_hardirqs_",
    "tracer_hardirqs_",
    "trace_preempt_",
    "tracer_preempt_",
    "preempt_count_",
    "preempt_latency_",
    "_raw_",
    "__raw_",
    "raw_spin_",
    "do_raw_",
    "queued_",
    "native_queued_",
    "__pv_queued_",
    "__local_bh_",
    "local_bh_",
];

/// Functions in which a sample finds code that waits in a loop, and the thunks of its calls.
const WAITING: &[&str] = &[
    "__delay",
    "__ndelay",
    "__udelay",
    "__const_udelay",
    "delay_tsc",
    "delay_halt",
    "delay_loop",
    "ktime_get",
    "local_clock",
    "sched_clock",
    "native_sched_clock",
    "kvm_clock_",
    "kvm_sched_clock",
    "pvclock_",
    "read_tsc",
    "arch_counter_",
    "__x86_",
    "srso_",
];

/// Functions between the end of a section and the scheduler, also by way of an interrupt's return.
const SCHEDULING: &[&str] = &[
    "__schedule",
    "preempt_schedule",
    "dynamic_preempt_schedule",
    "arm64_preempt_schedule",
    "irqentry_exit",
    "raw_irqentry_exit",
    "sysvec_",
    "asm_sysvec_",
    "asm_common_interrupt",
    "el1_interrupt",
    "el1h_64_irq",
];

/// Functions that turn interrupts on again when a hard interrupt is over.
const ENDING_INTERRUPT: &[&str] = &["handle_softirqs", "irqentry_exit"];

/// Whether `frame`, as the kernel prints it, is in one of those.
pub fn ends_interrupt(frame: &str) -> bool {
    (ENDING_INTERRUPT.iter()).any(|prefix| frame.starts_with(prefix))
}

fn is_among(location: &Location, prefixes: &[&str]) -> bool {
    (prefixes.iter()).any(|prefix| location.function.starts_with(prefix))
}

/// The first of `frames` that does more than lock or wait for its caller.
pub fn find<'a>(frames: impl IntoIterator<Item = &'a Location>) -> Option<&'a Location> {
    (frames.into_iter()).find(|at| !is_among(at, LOCKING) && !is_among(at, WAITING))
}

/// `stack` from the code that let the scheduler in.
pub fn without_scheduler(stack: &[Location]) -> &[Location] {
    let first = stack.iter().position(|at| !is_among(at, SCHEDULING));
    &stack[first.unwrap_or(0)..]
}
