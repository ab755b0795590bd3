// SPDX-License-Identifier: GPL-2.0

use super::{chain_of, seeded, zeroed};
use crate::stack_check::lean::{
    graph::{
        unhook, Call,
        HookState::{self, Absent, Off, On},
    },
    samples::{Samples, SLOTS},
};
use proptest::{collection::vec, prelude::*, sample::Index};
use std::collections::{BTreeMap, BTreeSet};

const BOUND: u32 = 512;

/// Whether some path from an unhooked function reaches another beyond the bound, with no hook between.
fn has_large_gap(hooks: &[HookState], calls: &[Call]) -> bool {
    let starts = (0..hooks.len()).filter(|&it| hooks[it] == Off);
    let mut pending = Vec::from_iter(starts.map(|it| (it, 0)));
    let mut seen = BTreeSet::new();
    while let Some((function, bytes)) = pending.pop() {
        if hooks[function] == Off && bytes > BOUND {
            return true;
        }
        if hooks[function] != On && seen.insert((function, bytes)) {
            let own = calls.iter().filter(|it| it.caller == function);
            pending.extend(own.map(|it| (it.callee, (bytes + it.bytes).min(2 * BOUND))));
        }
    }
    false
}

/// Functions, a fifth of which cannot be traced, and sorted calls between any of them.
fn graphs() -> impl Strategy<Value = (Vec<HookState>, Vec<Call>)> {
    let hook = prop_oneof![1 => Just(Absent), 4 => Just(On)];
    let words = prop_oneof![8 => 1..30_u32, 1 => 30..300_u32];
    let calls = vec((any::<Index>(), any::<Index>(), words), 0..70);
    (vec(hook, 1..40), calls).prop_map(|(hooks, calls)| {
        let mut calls = Vec::from_iter(calls.iter().map(|(caller, callee, words)| Call {
            caller: caller.index(hooks.len()),
            callee: callee.index(hooks.len()),
            bytes: 8 * words,
        }));
        calls.sort();
        (hooks, calls)
    })
}

fn choose(hooks: &[HookState], calls: &[Call]) -> Vec<HookState> {
    let mut chosen = hooks.to_vec();
    let wanted = (0..hooks.len()).filter(|&it| hooks[it] == On);
    unhook(&mut chosen, calls, wanted, BOUND).unwrap();
    chosen
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_function_stays_hooked_exactly_if_it_would_open_a_large_gap((hooks, calls) in graphs()) {
        let mut model = hooks.clone();
        for function in (0..hooks.len()).filter(|&it| hooks[it] == On) {
            model[function] = Off;
            if has_large_gap(&model, &calls) {
                model[function] = On;
            }
        }
        prop_assert_eq!(choose(&hooks, &calls), model);
    }

    /// The lean tracer knows the last hooked entry, and the frames down to the first unhooked function.
    #[test]
    fn no_run_takes_the_full_tracer_beyond_the_bound(
        (hooks, calls) in graphs(),
        runs in vec(vec(any::<Index>(), 1..60), 20),
    ) {
        let hooks = choose(&hooks, &calls);
        for run in runs {
            let (mut function, mut depth) = (run[0].index(hooks.len()), 0);
            let (mut full, mut lean, mut is_below_unhooked) = (0, 0, false);
            for turn in &run {
                match hooks[function] {
                    Absent => {}
                    On => (full, lean, is_below_unhooked) = (depth, depth, false),
                    Off if is_below_unhooked => full = depth,
                    Off => (full, lean, is_below_unhooked) = (depth, depth, true),
                }
                prop_assert!(full <= lean + BOUND, "{full} against {lean}");
                let own = Vec::from_iter(calls.iter().filter(|it| it.caller == function));
                if own.is_empty() {
                    break;
                }
                let call = turn.get(&own);
                (function, depth) = (call.callee, depth + call.bytes);
            }
        }
    }

    #[test]
    fn samples_have_each_count_and_each_largest_frame(
        chains in vec(vec((2..30_usize, 0..99_u32), 2..8), 1..200),
    ) {
        let (mut samples, mut model) = (empty_samples(), BTreeMap::<_, (u32, u32)>::new());
        for frames in &chains {
            let (callee, caller) = (frames[0].0, frames[1].0);
            let is_new = !model.contains_key(&(callee, caller));
            prop_assert_eq!(samples.count(callee, caller), Some(is_new));
            samples.add_chain(&chain_of(frames), caller).unwrap();
            model.entry((callee, caller)).or_default().0 += 1;
            for pair in frames.windows(2) {
                let (_, bytes) = model.entry((pair[0].0, pair[1].0)).or_default();
                *bytes = pair[1].1.max(*bytes);
            }
        }
        samples.age();
        samples.remove(&(10..15));
        model.retain(|(callee, caller), _| ![callee, caller].iter().any(|it| (10..15).contains(*it)));
        model.values_mut().for_each(|(count, _)| *count /= 2);
        let stored = samples.in_slots(0..SLOTS);
        let stored = stored.map(|it| ((it.callee, it.caller), (it.count, it.bytes.unwrap())));
        prop_assert_eq!(BTreeMap::from_iter(stored), model);
    }
}

fn empty_samples() -> Box<Samples> {
    // SAFETY: `Samples` derives `Zeroable`.
    unsafe { zeroed() }
}

#[test]
fn a_cycle_of_empty_frames_keeps_a_hook() {
    let calls = [(0, 1), (1, 0)].map(|(caller, callee)| Call {
        caller,
        callee,
        bytes: 0,
    });
    assert_eq!(choose(&[On, On], &calls), [Off, On]);
}

#[test]
fn a_call_from_an_unknown_row_has_no_frame_and_is_unwound_only_a_few_times() {
    let mut samples = empty_samples();
    let mut unwinds = 0;
    for _ in 0..100 {
        if samples.count(7, 8).unwrap() {
            unwinds += 1;
            samples
                .add_chain(&chain_of(&[(7, 8), (0, 900), (9, 16)]), 8)
                .unwrap();
        }
    }
    let stored = Vec::from_iter(samples.in_slots(0..SLOTS).map(|it| (it.count, it.bytes)));
    assert_eq!((unwinds, stored), (4, vec![(100, None)]));
}

#[test]
fn a_full_table_refuses_calls_until_it_has_aged() {
    let mut samples = empty_samples();
    let refused = (2..2 + 2 * SLOTS).filter(|&it| samples.count(it, 3).is_none());
    assert!(refused.count() >= SLOTS);
    samples.age();
    assert_eq!(samples.in_slots(0..SLOTS).count(), 0);
    assert_eq!(samples.count(2 * SLOTS, 3), Some(true));
}
