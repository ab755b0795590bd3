// SPDX-License-Identifier: GPL-2.0

//! Lean mode, in which the functions that are called most have no hook.
//!
//! No choice of hooks can bound a depth: code that cannot be traced may call an unhooked function
//! from a frame of any size, and an interrupt may land anywhere. So the figure of a lean recording
//! rests on its peaks, which every call leaves. The hooks that stay are there to name a peak, and are
//! chosen so that the sampled calls never get further than the bound from one.

mod graph;
pub(super) mod samples;

use super::Tracer;
use crate::{
    arch::layout::Location,
    common::symbols::Names,
    kapi::{
        alloc::{array, retain, zeroed},
        cpu::{cond_resched, cond_resched_killable},
        sort::sort,
        trace::ftrace::{matching_sites, MAX_SITE_OFFSET},
    },
};
use core::{cmp::Reverse, ops::RangeInclusive, sync::atomic::Ordering::Relaxed};
use graph::{Call, HookState};
use kernel::prelude::*;
use samples::Sample;

/// The bounds that a user may ask for. A smaller one would leave nearly every call hooked.
pub(crate) const BOUNDS: RangeInclusive<usize> = 128..=4096;

/// How many calls in a row are sampled. Each takes the slow path and the lock.
const BURST: usize = 2048;

/// Unhooking a function with fewer samples would save next to nothing.
const MIN_COUNT: u32 = 4;

/// The call sites of a lean recording.
pub(super) struct Sites {
    pub(super) all: KVVec<usize>,
    pub(super) hooked: KVVec<usize>,
}

impl Tracer {
    /// Gives a recording's tracer the table that sampling needs.
    pub(super) fn make_lean(&self) -> Result {
        let mut samples = Some(zeroed()?);
        self.with_tables(|tables| tables.samples = samples.take())
    }

    #[inline]
    pub(super) fn is_sampling(&self) -> bool {
        self.calls_to_sample.load(Relaxed) != 0
    }

    /// Samples the next calls. Fails with `EAGAIN` if the last burst is still waiting for some.
    pub(super) fn sample_burst(&self) -> Result {
        self.with_tables(|_| match self.calls_to_sample.swap(BURST, Relaxed) {
            0 => Ok(()),
            _ => Err(EAGAIN),
        })?
    }

    pub(super) fn age_samples(&self) -> Result {
        self.with_tables(|tables| tables.samples.iter_mut().for_each(|it| it.age()))
    }

    /// Stops sampling, and returns the samples with the start of its function for each address.
    fn sampled_functions(&self, names: &mut Names<'_>) -> Result<KVVec<Sample>> {
        /// Interrupts are off while this many slots are copied.
        const SLOTS_AT_ONCE: usize = 256;

        self.with_tables(|_| self.calls_to_sample.store(0, Relaxed))?;
        let mut samples = KVVec::new();
        let mut copy = array(SLOTS_AT_ONCE, || None).ok_or(ENOMEM)?;
        for first in (0..samples::SLOTS).step_by(SLOTS_AT_ONCE) {
            self.with_tables(|tables| {
                let table = tables.samples.iter();
                let mut used = table.flat_map(|it| it.in_slots(first..first + SLOTS_AT_ONCE));
                copy.fill_with(|| used.next());
            })?;
            for mut sample in copy.iter().copied().flatten() {
                move_to_start(&mut sample.caller, names);
                let callee = move_to_start(&mut sample.callee, names);
                if !callee.is_some_and(is_preemption) {
                    samples.push(sample, GFP_KERNEL)?;
                }
            }
            cond_resched_killable()?;
        }
        Ok(samples)
    }

    /// Stops sampling, and chooses the sites that stay hooked.
    #[inline(never)]
    pub(super) fn choose_sites(&self, bound: usize) -> Result<Sites> {
        let samples = self.sampled_functions(&mut self.symbols.names())?;
        let mut all = matching_sites(b"*")?;
        sort(&mut all);
        let hot = hot_sites(&samples, &all, bound)?;
        let mut hooked = KVVec::new();
        hooked.extend_from_slice(&all, GFP_KERNEL)?;
        retain(&mut hooked, |site| hot.binary_search(&site).is_err());
        Ok(Sites { all, hooked })
    }
}

/// Moves a return address to the start of its function, and returns that function's name.
fn move_to_start<'a>(address: &mut usize, names: &'a mut Names<'_>) -> Option<&'a [u8]> {
    let within = Location::after_call(*address).within_function();
    let function = names.buffer().function(within)?;
    *address = function.start;
    Some(function.name.to_bytes())
}

/// A preemption lands anywhere, as an interrupt does, and never on another. As a call in the graph, it
/// would make a cycle of every unlock that the scheduler uses, and those are the hottest functions.
fn is_preemption(callee: &[u8]) -> bool {
    callee.starts_with(b"preempt_schedule")
}

/// Returns those of the sorted `sites` that can be unhooked, sorted.
fn hot_sites(samples: &[Sample], sites: &[usize], bound: usize) -> Result<KVVec<usize>> {
    let functions = functions_of(samples)?;
    let index_of = |start: usize| functions.partition_point(|&other| other < start);
    let site_of = |start: usize| {
        let site = *sites.get(sites.partition_point(|&site| site < start))?;
        (site - start <= MAX_SITE_OFFSET).then_some(site)
    };

    let (mut hooks, mut by_count, mut calls) = (KVVec::new(), KVVec::new(), KVVec::new());
    for (index, &start) in functions.iter().enumerate() {
        let site = site_of(start);
        hooks.push(
            site.map_or(HookState::Absent, |_| HookState::On),
            GFP_KERNEL,
        )?;
        by_count.push((Reverse(site.map(|_| 0_u32)), index), GFP_KERNEL)?;
    }
    for sample in samples {
        let (caller, callee) = (index_of(sample.caller), index_of(sample.callee));
        let (Reverse(count), _) = by_count.get_mut(callee).ok_or(EINVAL)?;
        // A function stays hooked unless the frame above each of its calls is known.
        *count = (count.zip(sample.bytes)).map(|(sum, _)| sum.saturating_add(sample.count));
        if let Some(bytes) = sample.bytes {
            calls.push(
                Call {
                    caller,
                    callee,
                    bytes,
                },
                GFP_KERNEL,
            )?;
        }
    }
    sort(&mut calls);
    sort(&mut by_count);
    let is_hot = |(Reverse(count), _): &&(_, usize)| *count >= Some(MIN_COUNT);
    let wanted = by_count
        .iter()
        .take_while(is_hot)
        .map(|&(_, index)| index)
        .inspect(|_| cond_resched());
    graph::unhook(&mut hooks, &calls, wanted, bound as u32).ok_or(ENOMEM)?;

    let mut hot = KVVec::new();
    for (&start, &hook) in functions.iter().zip(&*hooks) {
        if let Some(site) = site_of(start).filter(|_| hook == HookState::Off) {
            hot.push(site, GFP_KERNEL)?;
        }
    }
    Ok(hot)
}

/// Returns each caller and callee once, sorted.
fn functions_of(samples: &[Sample]) -> Result<KVVec<usize>> {
    let mut all = KVVec::new();
    for sample in samples {
        all.extend_from_slice(&[sample.callee, sample.caller], GFP_KERNEL)?;
    }
    sort(&mut all);
    let mut functions = KVVec::new();
    for &start in &*all {
        if functions.last() != Some(&start) {
            functions.push(start, GFP_KERNEL)?;
        }
    }
    Ok(functions)
}
