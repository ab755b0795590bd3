// SPDX-License-Identifier: GPL-2.0

//! Finds the file and the offset of each address in a user-space stack.
//!
//! A probe cannot search the mappings. So for a new stack it keeps the address space, which then
//! outlives even an exit, until a worker has searched it. Each file is kept until the reader takes it.

use super::store::{StackId, Store};
use crate::kapi::{
    alloc::{array, Array},
    cpu::msleep,
    sync::{
        cpu_local::{CpuLocal, HookGuard},
        deferred::Job,
        hook_lock::HookLock,
    },
    task::user::{AddressSpace, FileIdentity, MappedFile},
};
use core::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

const MAX_PENDING: usize = 256;
const MAX_FILES: usize = 4096;

/// How often, and after how long, the worker comes back to mappings that were being changed.
const RETRIES: usize = 10;
const RETRY_MS: u32 = 10;

/// The words of a user-space stack's key that come before its addresses.
pub(super) const USER_HEAD: usize = 3;

/// The first note of a stack says how far it has got. A [`Place`] for each address follows.
const NEW: u64 = 0;
const PENDING: u64 = 1;
const DONE: u64 = 2;

/// What becomes of a request whose mappings are being changed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfBusy {
    Keep,
    GiveUp,
}

/// What is mapped at an address.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    /// The walk has gone astray, as it does in code without frame pointers.
    NoCode,
    /// Code without a file, or in one for which there was no room.
    Anonymous,
    File {
        number: usize,
        offset: u64,
    },
}

impl Place {
    const OFFSET_BITS: u32 = 48;

    fn pack(self) -> u64 {
        match self {
            Self::NoCode => 0,
            Self::File { number, offset } if offset >> Self::OFFSET_BITS == 0 => {
                (number as u64 + 1) << Self::OFFSET_BITS | offset
            }
            _ => 1,
        }
    }

    fn unpack(word: u64) -> Self {
        match (word >> Self::OFFSET_BITS).checked_sub(1) {
            Some(number) => Self::File {
                number: number as usize,
                offset: word & ((1 << Self::OFFSET_BITS) - 1),
            },
            None if word == 0 => Self::NoCode,
            None => Self::Anonymous,
        }
    }
}

/// Returns the places in the `notes` of a stack, once they have been found.
pub(super) fn places(notes: &[AtomicU64]) -> Option<impl Iterator<Item = Place> + '_> {
    let (progress, places) = notes.split_first()?;
    (progress.load(Acquire) == DONE)
        .then(|| places.iter().map(|it| Place::unpack(it.load(Relaxed))))
}

/// A store, and what it takes to find the places of its user-space stacks.
#[pin_data]
pub(super) struct Mappings {
    pub(super) store: Store,
    pending: HookLock<Array<Option<(StackId, AddressSpace)>>>,
    context: CpuLocal<()>,
    /// A file's number is its index. This lock is held throughout a search.
    #[pin]
    files: Mutex<KVVec<(FileIdentity, Option<MappedFile>)>>,
}

impl Mappings {
    pub(super) fn new(store: Store) -> Result<Arc<Self>> {
        let pending = HookLock::new(array(MAX_PENDING, || None).ok_or(ENOMEM)?);
        let context = CpuLocal::new()?;
        let this = pin_init!(Self { store, pending, context, files <- new_mutex!(KVVec::new()) });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Asks for the places of a stack of the running task. Returns `Some` if a search is now due.
    #[inline]
    pub(super) fn request(&self, guard: &HookGuard, id: StackId) -> Option<()> {
        let progress = self.store.get(id)?.notes.first()?;
        if progress.load(Relaxed) != NEW {
            return None;
        }
        // Without room, the next sleep at this stack asks again.
        let mut pending = self.pending.lock(guard)?;
        let free = pending.iter_mut().find(|it| it.is_none())?;
        (progress.compare_exchange(NEW, PENDING, Relaxed, Relaxed)).ok()?;
        *free = Some((id, AddressSpace::of_current(guard)?));
        Some(())
    }

    /// Finds the places of the stacks that have asked for them. Returns whether any is left waiting.
    pub(super) fn search_pending(&self) -> bool {
        self.search_requests(IfBusy::Keep)
    }

    fn search_requests(&self, if_busy: IfBusy) -> bool {
        let (mut files, mut is_waiting) = (self.files.lock(), false);
        for index in 0..MAX_PENDING {
            let take = |guard: &_| Some(self.pending.lock(guard)?.get_mut(index)?.take());
            let Some((id, space)) = self.context.enter_until_some(take) else {
                continue;
            };
            if self.search(&mut files, id, &space) != Err(EBUSY) {
                continue;
            }
            if if_busy == IfBusy::Keep && self.put_back(id, space) {
                is_waiting = true;
            } else if let Some(progress) = self.store.get(id).and_then(|it| it.notes.first()) {
                // The next sleep at this stack asks again.
                let _ = progress.compare_exchange(PENDING, NEW, Relaxed, Relaxed);
            }
        }
        is_waiting
    }

    /// Returns whether there was room for the request. If not, it is dropped outside the lock.
    fn put_back(&self, id: StackId, space: AddressSpace) -> bool {
        let mut request = Some((id, space));
        self.context.enter_until_some(|guard| {
            let mut pending = self.pending.lock(guard)?;
            if let Some(free) = pending.iter_mut().find(|it| it.is_none()) {
                *free = request.take();
            }
            Some(request.is_none())
        })
    }

    /// Finds the places of a stack now, from process context, unless its mappings are being changed.
    pub(super) fn search_now(&self, id: StackId, space: &AddressSpace) {
        let _ = self.search(&mut self.files.lock(), id, space);
    }

    fn search(
        &self,
        files: &mut KVVec<(FileIdentity, Option<MappedFile>)>,
        id: StackId,
        space: &AddressSpace,
    ) -> Result {
        let record = self.store.get(id).ok_or(EINVAL)?;
        let (progress, places) = record.notes.split_first().ok_or(EINVAL)?;
        for (address, note) in record.key.iter().skip(USER_HEAD).zip(places) {
            let place = match space.find_code(address.load(Relaxed)) {
                Err(ENOEXEC) => continue,
                found => found?.and_then(|(file, offset)| {
                    let number = number_of(files, file)?;
                    Some(Place::File { number, offset })
                }),
            };
            note.store(place.unwrap_or(Place::Anonymous).pack(), Relaxed);
        }
        progress.store(DONE, Release);
        Ok(())
    }

    /// Gives the caller a descriptor of a file, once. Fails with `ERANGE` past the last file.
    pub(super) fn take_file(&self, number: usize) -> Result<i32> {
        // The worker may be between two tries.
        self.search_pending();
        let file = self.files.lock().get_mut(number).ok_or(ERANGE)?.1.take();
        file.ok_or(EBADF)?.open()
    }
}

fn number_of(
    files: &mut KVVec<(FileIdentity, Option<MappedFile>)>,
    file: MappedFile,
) -> Option<usize> {
    let identity = file.identity();
    let known = files.iter().position(|it| it.0 == identity);
    if known.is_none() && files.len() < MAX_FILES {
        files.push((identity, Some(file)), GFP_KERNEL).ok()?;
        return Some(files.len() - 1);
    }
    known
}

/// Searches in a worker, at once.
pub(super) struct Search(pub(super) Arc<Mappings>);

impl Job for Search {
    fn in_irq_work(&self) -> u32 {
        0
    }

    fn in_worker(&self) {
        for _ in 0..RETRIES {
            if !self.0.search_pending() {
                return;
            }
            msleep(RETRY_MS);
        }
        // Each request holds a whole address space.
        self.0.search_requests(IfBusy::GiveUp);
    }
}
