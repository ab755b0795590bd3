// SPDX-License-Identifier: GPL-2.0

//! A lock that is split into shards. A reader takes its CPU's shard, and a writer takes them all.

use super::{
    cpu_local::HookGuard,
    hook_lock::{Guard, HookLock},
};
use crate::kapi::cpu::possible_cpus;
use core::cell::UnsafeCell;
use kernel::prelude::*;

/// More CPUs than this share shards, because a writer's time and the memory grow with the number.
const MAX_SHARDS: usize = 32;

#[repr(align(64))]
struct Shard<L>(HookLock<L>);

/// One `S` for all CPUs, and an `L` in each shard.
///
/// # Invariants
///
/// There are from one to [`MAX_SHARDS`] shards. `shared` is read under the lock of any, and written
/// under the locks of all.
pub(crate) struct ShardedLock<S, L> {
    shared: UnsafeCell<S>,
    shards: KVVec<Shard<L>>,
}

// SAFETY: By the invariant `S` has readers or one writer, and each `L` is behind a lock.
unsafe impl<S: Send + Sync, L: Send> Sync for ShardedLock<S, L> {}

impl<S, L> ShardedLock<S, L> {
    pub(crate) fn new(shared: S, local: impl Fn() -> Result<L>) -> Result<Self> {
        let count = possible_cpus().clamp(1, MAX_SHARDS);
        let mut shards = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            shards.push(Shard(HookLock::new(local()?)), GFP_KERNEL)?;
        }
        // INVARIANT: `count` was clamped.
        Ok(Self {
            shared: UnsafeCell::new(shared),
            shards,
        })
    }

    pub(crate) fn get_mut(&mut self) -> &mut S {
        self.shared.get_mut()
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Returns the number of the shard that `cpu` uses.
    #[inline]
    pub(crate) fn shard_of(&self, cpu: u32) -> usize {
        cpu as usize % MAX_SHARDS
    }

    /// Runs `work` under one lock. Fails as [`HookLock::lock`] does, or if there is no such shard.
    #[inline(always)]
    pub(crate) fn read<R>(
        &self,
        guard: &HookGuard,
        shard: usize,
        work: impl FnOnce(&S, &mut L) -> R,
    ) -> Option<R> {
        let mut local = self.shards.get(shard)?.0.lock(guard)?;
        // SAFETY: We hold one lock, so by the invariant there is no writer.
        Some(work(unsafe { &*self.shared.get() }, &mut local))
    }

    /// Runs `work` under the locks of all shards. Fails as [`HookLock::lock`] does.
    pub(crate) fn write<R>(
        &self,
        guard: &HookGuard,
        work: impl FnOnce(&mut S, &mut AllShards<'_, L>) -> R,
    ) -> Option<R> {
        let mut all = AllShards(Default::default());
        for (locked, shard) in all.0.iter_mut().zip(&*self.shards) {
            *locked = Some(shard.0.lock(guard)?);
        }
        // SAFETY: We hold every lock, and `work` cannot release one. So by the invariant there is no
        // other reference.
        Some(work(unsafe { &mut *self.shared.get() }, &mut all))
    }
}

/// The data of every shard of a [`ShardedLock`].
///
/// The guards are private, so none can be dropped early. Nor can the whole be swapped for that of
/// another lock, because each call of [`ShardedLock::write`] lends it with a lifetime of its own.
pub(crate) struct AllShards<'a, L>([Option<Guard<'a, L>>; MAX_SHARDS]);

impl<L> AllShards<'_, L> {
    pub(crate) fn get_mut(&mut self, shard: usize) -> Option<&mut L> {
        self.0.get_mut(shard)?.as_deref_mut()
    }

    pub(crate) fn for_each_mut(&mut self, visit: impl FnMut(&mut L)) {
        let shards = self.0.iter_mut().map_while(Option::as_deref_mut);
        shards.for_each(visit);
    }
}
