// SPDX-License-Identifier: GPL-2.0

//! The stacks of wakers and of user space, for a table that asks for them.
//!
//! Both are known only before a sleep ends, and a thread has no room to keep them until then. So each
//! is stored once, and threads and entries have its number.

pub(super) mod mappings;
pub(super) mod store;

use crate::{
    arch::{backtrace::Walker, layout::Location},
    common::{
        stats::Counter,
        symbols::{StoredAddress, Symbols},
    },
    kapi::{
        sync::{cpu_local::HookGuard, deferred::Deferred},
        task::{
            sched::{Kind, TaskOrIrq},
            user::{AddressSpace, UserEntry},
        },
        trace::stacktrace_record::own_text,
    },
};
use core::{
    ops::ControlFlow,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};
use kernel::{prelude::*, sync::Arc};
use mappings::{Mappings, Place, Search, USER_HEAD};
use store::{StackId, Store};

/// This is room for about 20,000 stacks.
const STORE_WORDS: usize = 1 << 19;

const MAX_FRAMES: usize = 48;

/// The words of a waker's key that come before its addresses: flags and the epoch, and its name.
const WAKER_HEAD: usize = 3;

/// The flags in the first word of a key.
const IS_USER: u64 = 1;
const IS_CUT: u64 = 2;

/// The stacks that go with a sleep, in one word so that they are cheap to compare. Either can be 0.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct StackIds(pub(crate) u64);

impl StackIds {
    pub(crate) fn user(self) -> StackId {
        self.0 as StackId
    }

    pub(crate) fn waker(self) -> StackId {
        (self.0 >> StackId::BITS) as StackId
    }

    pub(crate) fn set_user(&mut self, id: StackId) {
        self.0 = u64::from(self.waker()) << StackId::BITS | u64::from(id);
    }

    pub(crate) fn set_waker(&mut self, id: StackId) {
        self.0 = u64::from(id) << StackId::BITS | u64::from(self.user());
    }
}

pub(crate) struct Stacks {
    search: Deferred<Search>,
    mappings: Arc<Mappings>,
    symbols: Arc<Symbols>,
    /// The stacks for which there was no room.
    pub(crate) dropped: Counter,
}

impl Stacks {
    #[inline(never)]
    pub(super) fn new(symbols: Arc<Symbols>) -> Result<Self> {
        let mappings = Mappings::new(Store::new(STORE_WORDS).ok_or(ENOMEM)?)?;
        Ok(Self {
            search: Deferred::new(Search(mappings.clone()))?,
            mappings,
            symbols,
            dropped: Counter::default(),
        })
    }

    fn add(&self, key: &[u64], len: usize, notes: usize) -> StackId {
        let key = key.get(..len).unwrap_or(key);
        let id = self.mappings.store.find_or_insert(key, notes as u16);
        id.unwrap_or_else(|| {
            self.dropped.count();
            0
        })
    }

    /// Stores the backtrace of the running code, which `waker` describes.
    #[inline(never)]
    pub(super) fn add_waker(
        &self,
        guard: &HookGuard,
        walker: &Walker,
        waker: &TaskOrIrq,
    ) -> StackId {
        let comm = match waker.kind() {
            Kind::Task(_, comm) => Some(u128::from_ne_bytes(comm)),
            _ => None,
        };
        let own_text = own_text();
        let mut key = [0; WAKER_HEAD + MAX_FRAMES];
        let (mut len, mut flags) = (WAKER_HEAD, 0);
        let outcome = walker.walk_running(guard, |frame| {
            match (frame, key.get_mut(len)) {
                (None, _) => (len, flags) = (WAKER_HEAD, 0),
                // The code that an interrupt has stopped had no part in the wake-up.
                (Some(frame), _) if frame.interrupted && comm.is_none() => {
                    return ControlFlow::Break(())
                }
                (Some(frame), _) if own_text.contains(&frame.address) => {}
                (Some(frame), Some(word)) => (*word, len) = (frame.address as u64, len + 1),
                (Some(_), None) => {
                    flags = IS_CUT;
                    return ControlFlow::Break(());
                }
            }
            ControlFlow::Continue(())
        });
        if outcome.is_err() {
            flags = IS_CUT;
        }
        let comm = comm.unwrap_or(0);
        key[0] = (self.symbols.epoch() as u64) << 32 | flags;
        (key[1], key[2]) = (comm as u64, (comm >> 64) as u64);
        self.add(&key, len, 0)
    }

    #[inline]
    fn add_user(
        &self,
        mut entry: UserEntry,
        walk: impl FnOnce(&mut UserEntry, &mut [u64]) -> usize,
    ) -> StackId {
        let mut key = [0; USER_HEAD + 1 + MAX_FRAMES];
        let frames = walk(&mut entry, key.get_mut(USER_HEAD + 1..).unwrap_or_default());
        key[0] = IS_USER | if entry.has_ended() { 0 } else { IS_CUT };
        (key[1], key[2]) = (entry.futex(), entry.space());
        // Its program's place names a futex there, even if the only frames are in a library.
        key[USER_HEAD] = entry.program();
        self.add(&key, USER_HEAD + 1 + frames, 2 + frames)
    }

    /// Stores the user-space stack of the running task, if it has one.
    #[inline(never)]
    pub(super) fn add_own_user_stack(&self, guard: &HookGuard) -> StackId {
        let Some(entry) = UserEntry::of_current(guard) else {
            return 0;
        };
        let id = self.add_user(entry, |entry, addresses| entry.walk_own(guard, addresses));
        if self.mappings.request(guard, id).is_some() {
            // If this fails, the search is made for the next stack or for the reader.
            self.search.raise(guard);
        }
        id
    }

    /// Stores the user-space stack of a task that is asleep, from process context.
    #[inline(never)]
    pub(super) fn add_user_stack(&self, entry: UserEntry, space: &AddressSpace) -> StackId {
        let id = self.add_user(entry, |entry, addresses| entry.walk(space, addresses));
        self.mappings.search_now(id, space);
        id
    }

    /// Finds the places that no worker has found yet.
    pub(super) fn catch_up(&self) {
        self.mappings.search_pending();
    }

    /// Gives the caller a descriptor of a file, once. Fails with `ERANGE` past the last file.
    pub(super) fn take_file(&self, number: usize) -> Result<i32> {
        self.mappings.take_file(number)
    }

    pub(super) fn get(&self, id: StackId) -> Option<Stack<'_>> {
        let record = self.mappings.store.get(id)?;
        Stack::new(record.key, record.notes)
    }

    /// Adds the frames of all wakers to `frames`.
    pub(super) fn list_kernel_frames(&self, frames: &mut KVVec<StoredAddress>) -> Result {
        self.mappings.store.try_for_each(|record| {
            if let Some(stack) =
                Stack::new(record.key, record.notes).filter(|it| it.flags & IS_USER == 0)
            {
                for frame in stack.kernel_frames() {
                    frames.push(frame, GFP_KERNEL)?;
                }
            }
            Ok(())
        })
    }
}

/// A stored stack of either kind.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a> {
    flags: u64,
    /// For a user-space stack, the futex that it waits on, or 0.
    pub(super) futex: u64,
    addresses: &'a [AtomicU64],
    notes: &'a [AtomicU64],
}

const _: () = assert!(USER_HEAD == WAKER_HEAD);

impl<'a> Stack<'a> {
    fn new(key: &'a [AtomicU64], notes: &'a [AtomicU64]) -> Option<Self> {
        let ([flags, futex, _], addresses) = key.split_first_chunk::<USER_HEAD>()?;
        Some(Self {
            flags: flags.load(Relaxed),
            futex: futex.load(Relaxed),
            addresses,
            notes,
        })
    }

    /// Tells whether the walk stopped before the outermost frame.
    pub(super) fn is_cut(self) -> bool {
        self.flags & IS_CUT != 0
    }

    /// Returns the frames. For a user-space stack, the start of its program comes before them.
    pub(super) fn addresses(self) -> impl Iterator<Item = u64> + 'a {
        self.addresses.iter().map(|word| word.load(Relaxed))
    }

    pub(super) fn kernel_frames(self) -> impl Iterator<Item = StoredAddress> + 'a {
        let epoch = (self.flags >> 32) as usize;
        (self.addresses())
            .map(move |it| StoredAddress::new(Location::after_call(it as usize), epoch))
    }

    /// Returns what is mapped at each address of a user-space stack, if that has been found.
    pub(super) fn places(self) -> Option<impl Iterator<Item = Place> + 'a> {
        mappings::places(self.notes)
    }
}
