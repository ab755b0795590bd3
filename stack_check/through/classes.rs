// SPDX-License-Identifier: GPL-2.0

//! What the name and the first instructions of the function at an address say of it.

use super::{
    address_cache::{AddressCache, SLOTS},
    patterns::Patterns,
};
use crate::{
    arch::{self, layout::Location, StackKind},
    kapi::{
        alloc::{zeroed_words, Words},
        kallsyms::NameBuffer,
        sync::cpu_local::CpuLocal,
    },
    stack_check::function_ids::fnv1a,
};
use core::ops::Range;
use kernel::prelude::*;

/// Parts of the names of the functions that give the CPU away only if another task wants it.
const PREEMPTION: [&[u8]; 3] = [b"preempt_schedule", b"cond_resched", b"might_resched"];

/// Three flags below a hash of the function's name.
#[derive(Clone, Copy, Default, Zeroable)]
pub(super) struct Class {
    bits: u32,
}

impl Class {
    pub(super) const CHOSEN: u32 = 1;
    /// The stack's mark was brought up to date for this function, so its callers need not be read.
    pub(super) const ENDS_WALK: u32 = 2;
    pub(super) const PREEMPTS: u32 = 4;
    const FLAGS: u32 = 7;

    /// Whether it has any of `flags`.
    #[inline]
    pub(super) fn has(self, flags: u32) -> bool {
        self.bits & flags != 0
    }

    #[inline]
    pub(super) fn is_entered_from(self, caller: Self) -> bool {
        self.has(Self::CHOSEN) && !caller.has(Self::CHOSEN)
    }

    /// Whether its call by `caller` can never be the first to be seen below an entry point.
    #[inline]
    pub(super) fn keeps_mark(self, caller: Self) -> bool {
        caller.has(Self::ENDS_WALK) && !self.is_entered_from(caller)
    }

    /// The function's key in [`AddedBytes`](super::entry_points::AddedBytes).
    #[inline]
    pub(super) fn key(self, kind: StackKind) -> u32 {
        self.bits & !Self::FLAGS | (1 + kind as u32)
    }
}

pub(super) struct Classes {
    patterns: Patterns,
    cache: AddressCache<Words<SLOTS>>,
    names: CpuLocal<NameBuffer>,
}

impl Classes {
    pub(super) fn new(patterns: Patterns) -> Result<Self> {
        Ok(Self {
            patterns,
            cache: AddressCache::new(zeroed_words()?),
            names: CpuLocal::new()?,
        })
    }

    #[inline]
    pub(super) fn cached(&self, address: usize) -> Option<Class> {
        self.cache.get(address).map(|bits| Class { bits })
    }

    /// This may look up a symbol, which takes much stack.
    pub(super) fn get(&self, location: Location) -> Class {
        self.cached(location.address).unwrap_or_else(|| {
            let class = self.names.enter(|_, names| {
                let class = self.look_up(location, names).unwrap_or_default();
                self.cache.insert(location.address, class.bits);
                class
            });
            class.unwrap_or_default()
        })
    }

    fn look_up(&self, location: Location, names: &mut NameBuffer) -> Option<Class> {
        let function = names.function(location.within_function())?;
        let name = function.name.to_bytes();
        let has_part = |part: &&[u8]| name.windows(part.len()).any(|own| own == *part);
        // Only functions with a hook call `__schedule()`, or else preemption, which is of no
        // interest. It makes many calls, and stepping over it for each would cost much.
        let ends_walk = arch::has_hook(function.start) || name == b"__schedule";
        let flags = [
            (Class::CHOSEN, self.patterns.choose(&function)),
            (Class::ENDS_WALK, ends_walk),
            (Class::PREEMPTS, PREEMPTION.iter().any(has_part)),
        ];
        let module = function.module.map_or(0, |it| fnv1a(it.to_bytes()));
        let hash = (fnv1a(name) ^ module.rotate_left(16)) & !Class::FLAGS;
        let set = flags.iter().filter(|(_, is_set)| *is_set);
        let bits = set.fold(hash, |all, (flag, _)| all | flag);
        Some(Class { bits })
    }

    pub(super) fn forget(&self, going: &Range<usize>) {
        self.cache.remove(going);
    }
}
