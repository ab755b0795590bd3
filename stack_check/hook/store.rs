// SPDX-License-Identifier: GPL-2.0

//! The part of the hook that runs under the lock, and stores a chain in the tables.

use super::{Checker, Work};
use crate::{
    arch::{hook::Next, Call, OnStack, StackKind},
    kapi::{
        cpu,
        sync::cpu_local::HookGuard,
        task::{self, TaskExt},
    },
    stack_check::{
        chain::Chain,
        chain_cache::{Retention, ReturnSlots},
        runners_up::{Insertion, Origin},
        Tables,
    },
};
use core::sync::atomic::Ordering::Relaxed;

impl Checker {
    /// Puts a chain that has just been unwound into each table that it belongs in.
    #[inline(never)]
    pub(super) fn store_chain(
        &self,
        guard: &HookGuard,
        tables: &mut Tables,
        kind: StackKind,
        stack: &OnStack<'_>,
        chain: &mut Chain,
    ) -> Next {
        let (tracer, call) = (&*self.tracer, stack.call());
        let has_names = Work::Unwind.has_room(call);
        let recording = tables
            .recording
            .as_ref()
            .filter(|_| kind == StackKind::Task);
        let random = recording.and_then(|recording| recording.random_offset.locate(chain));
        let random_row = random.and_then(|(index, _)| chain.row(index));
        let random_row = random_row.map(|row| row.depth as usize);
        let slots = ReturnSlots::of(chain, random_row, |depth| stack.return_slot(depth));
        if let Some((index, offset)) = random {
            chain.split_random_offset(index, offset, tracer.random_span(kind) as u32);
        }

        // Another CPU may have gone deeper meanwhile, or a user may have reset the maximum.
        let depth = chain.depth() as usize;
        let is_maximum = depth > tracer.max_size(kind);
        if is_maximum {
            self.set_maximum(guard, tables, kind, chain, call);
        }
        let may_be_runner_up = depth > kind.of(&tracer.limits.unknown_chain).load(Relaxed);
        let mut insertion = None;
        if let Some(functions) = tracer.functions_at(kind, depth) {
            let is_raised = !functions.covers(call.address(), depth);
            if is_raised && !functions.raise(call.address(), depth) {
                tracer.stats.functions_dropped.count();
            }
            // A chain without names would only push out one that has them.
            if (may_be_runner_up || is_raised) && has_names {
                insertion = self.add_runner_up(tables, kind, chain, call);
            }
        }
        // With a random offset, a chain at any depth would be unwound again at each larger one.
        // An entry point's chain is asked for at any depth too.
        if (may_be_runner_up || random.is_some() || tracer.through.is_some()) && has_names {
            // A chain that was only too shallow can become a runner-up when entries are freed.
            let may_be_listed_later = depth > kind.of(&tracer.limits.known_call).load(Relaxed)
                && insertion != Some(Insertion::Variation);
            let retention = match may_be_listed_later {
                true => Retention::Provisional,
                false => Retention::Permanent,
            };
            let (key, word) = (self.chain_key(kind, stack), |at| stack.any_word(at));
            (tracer.chain_cache).insert(key, stack.depth(), slots, retention, word);
        }

        if is_maximum && task::current_stack_end_corrupted() {
            Next::Bug
        } else {
            Next::Resume
        }
    }

    fn set_maximum(
        &self,
        guard: &HookGuard,
        tables: &mut Tables,
        kind: StackKind,
        chain: &Chain,
        call: &Call<'_>,
    ) {
        let (tracer, depth) = (&*self.tracer, chain.depth() as usize);
        let deepest = kind.of_mut(&mut tables.chains.deepest);
        if Work::Unwind.has_room(call) {
            deepest.last_unwound.clear();
        } else if deepest.last_unwound.len() == 0 {
            deepest.last_unwound.copy_from(&deepest.chain);
        }
        deepest.chain.copy_from(chain);
        kind.of(&tracer.max_size).fetch_max(depth, Relaxed);

        if depth > tracer.warn_size.load(Relaxed) {
            if deepest.to_warn_of.len() != 0 {
                tracer.stats.warnings_merged.count();
            }
            if chain.depth() > deepest.to_warn_of.depth() {
                deepest.to_warn_of.copy_from(chain);
            }
            if !self.warning.raise(guard) {
                tracer.stats.warnings_delayed.count();
            }
        }
    }

    #[inline(never)]
    fn add_runner_up(
        &self,
        tables: &mut Tables,
        kind: StackKind,
        chain: &Chain,
        call: &Call<'_>,
    ) -> Option<Insertion> {
        let tracer = &*self.tracer;
        let (runners_up, ids) = tables.runners_up_and_ids(kind)?;
        let origin = task::with_current(|task| Origin {
            time_ns: cpu::now_ns(),
            pid: task.global_tid(),
            cpu: cpu::this_cpu(),
            comm: task.comm(),
        });
        let may_look_up = Work::LookUp.has_room(call);
        let insertion = runners_up.insert(chain, &origin, |location| match may_look_up {
            true => ids.look_up(location),
            false => ids.cached(location),
        });
        match insertion {
            Insertion::TooShallow | Insertion::Variation | Insertion::Listed => {}
            Insertion::Evicted => tracer.stats.top_evicted.count(),
            Insertion::MadeRoom => tracer.chain_cache.forget_provisional(),
        }
        Some(insertion)
    }
}
