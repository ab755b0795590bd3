// SPDX-License-Identifier: GPL-2.0

//! Names for addresses that were stored some time ago.
//!
//! By the time a table is read, a module may have gone and another taken its addresses. So tables
//! note the epoch with their addresses. A stale address gets the name that was saved for it when its
//! module was unloaded, or else none.

mod unloaded;

use crate::{
    arch::layout::Location,
    kapi::{
        alloc::zeroed,
        kallsyms::{NameBuffer, Style},
        sort::sort,
    },
};
use core::{fmt, ops::Range};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        lock::{mutex::MutexBackend, Guard},
        Arc, Mutex,
    },
};
use unloaded::UnloadedText;

/// An address as a table holds it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StoredAddress {
    pub(crate) address: usize,
    pub(crate) epoch: usize,
    pub(crate) style: Style,
}

impl StoredAddress {
    pub(crate) fn new(location: Location, epoch: usize) -> Self {
        let style = match location.interrupted {
            true => Style::Instruction,
            false => Style::Return,
        };
        Self {
            address: location.address,
            epoch,
            style,
        }
    }
}

struct SavedName {
    stored: StoredAddress,
    name: KVec<u8>,
}

/// How many modules can be unloading at once, and still be kept out of filters.
const MAX_RECENT: usize = 16;

/// The text that was unloaded last and has not been replaced. ftrace may still list it.
#[derive(Clone, Default)]
pub(crate) struct RecentlyUnloaded([Range<usize>; MAX_RECENT]);

impl RecentlyUnloaded {
    pub(crate) fn contains(&self, address: usize) -> bool {
        self.0.iter().any(|range| range.contains(&address))
    }
}

struct Resolver {
    changes: usize,
    recently_unloaded: RecentlyUnloaded,
    /// Sorted by address.
    saved: KVVec<SavedName>,
    /// Not on the stack, where it would make reading a table one of the deepest chains.
    buffer: KVBox<NameBuffer>,
}

#[pin_data]
pub(crate) struct Symbols {
    unloaded: KVBox<UnloadedText>,
    /// While this is locked, no text is freed.
    #[pin]
    resolver: Mutex<Resolver>,
}

impl Symbols {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let unloaded = KVBox::new(UnloadedText::new(), GFP_KERNEL)?;
        let resolver = Resolver {
            changes: 0,
            recently_unloaded: RecentlyUnloaded::default(),
            saved: KVVec::new(),
            buffer: zeroed()?,
        };
        Arc::pin_init(
            pin_init!(Self { unloaded, resolver <- new_mutex!(resolver) }),
            GFP_KERNEL,
        )
    }

    /// The present epoch, to be stored with the addresses of running code. Works in any context.
    pub(crate) fn epoch(&self) -> usize {
        self.unloaded.epoch()
    }

    /// Locks the names. This sleeps, and holds off the unloading of modules until it is dropped.
    pub(crate) fn names(&self) -> Names<'_> {
        Names {
            unloaded: &self.unloaded,
            resolver: self.resolver.lock(),
        }
    }

    /// [`Names::write`] for a dying kernel, without the lock or the saved names.
    pub(crate) fn write_in_crash(
        &self,
        out: &mut dyn fmt::Write,
        stored: StoredAddress,
    ) -> fmt::Result {
        write_unless_stale(out, &self.unloaded, &mut NameBuffer::new(), stored)
    }
}

/// The lock under which addresses are named.
pub(crate) struct Names<'a> {
    unloaded: &'a UnloadedText,
    resolver: Guard<'a, Resolver, MutexBackend>,
}

impl Names<'_> {
    pub(crate) fn epoch(&self) -> usize {
        self.unloaded.epoch()
    }

    /// How often text has been loaded or unloaded.
    pub(crate) fn changes(&self) -> usize {
        self.resolver.changes
    }

    /// Whether the text at `address` has gone since `epoch`.
    pub(crate) fn is_stale(&self, address: usize, epoch: usize) -> bool {
        self.unloaded.is_stale(address, epoch)
    }

    pub(crate) fn recently_unloaded(&self) -> RecentlyUnloaded {
        self.resolver.recently_unloaded.clone()
    }

    /// A buffer for naming addresses that are known not to be stale.
    pub(crate) fn buffer(&mut self) -> &mut NameBuffer {
        &mut self.resolver.buffer
    }

    /// Writes the name that the address had when it was stored, or else the address.
    pub(crate) fn write(&mut self, out: &mut dyn fmt::Write, stored: StoredAddress) -> fmt::Result {
        match find(&self.resolver.saved, stored) {
            Some(name) => write!(out, "{}", Escaped(name)),
            None => write_unless_stale(out, self.unloaded, self.buffer(), stored),
        }
    }

    /// The name that the address had when it was stored, if it is known.
    pub(crate) fn name(&mut self, stored: StoredAddress) -> Option<&[u8]> {
        let Resolver { saved, buffer, .. } = &mut *self.resolver;
        let name = match find(saved, stored) {
            Some(name) => name,
            None if self.unloaded.is_stale(stored.address, stored.epoch) => return None,
            None => buffer.name(stored.address, stored.style),
        };
        // For want of a symbol kallsyms gives the address, which the reader may not be allowed.
        (!name.starts_with(b"0x")).then_some(name)
    }

    /// Saves the names of those of `in_use` that are in `going` or were saved before, and no others.
    pub(crate) fn save(&mut self, going: &Range<usize>, in_use: &mut [StoredAddress]) -> Result {
        sort(in_use);
        let Resolver {
            saved: old, buffer, ..
        } = &mut *self.resolver;
        let mut saved: KVVec<SavedName> = KVVec::new();
        for &stored in &*in_use {
            let name = match find(old, stored) {
                _ if saved.last().is_some_and(|last| last.stored == stored) => continue,
                Some(name) => name,
                None if self.unloaded.is_stale(stored.address, stored.epoch) => continue,
                None if going.contains(&stored.address) => {
                    buffer.name(stored.address, stored.style)
                }
                None => continue,
            };
            let name = copy_of(name)?;
            saved.push(SavedName { stored, name }, GFP_KERNEL)?;
        }
        *old = saved;
        Ok(())
    }

    /// Makes every address in `going` that has been stored so far stale.
    pub(crate) fn mark_unloaded(&mut self, going: Range<usize>) {
        let oldest = self.epoch() % MAX_RECENT;
        if let Some(range) = self.resolver.recently_unloaded.0.get_mut(oldest) {
            *range = going.clone();
        }
        self.unloaded.add(going);
        self.resolver.changes += 1;
    }

    /// Notes that new text has been loaded.
    pub(crate) fn mark_loaded(&mut self, coming: &Range<usize>) {
        self.resolver.changes += 1;
        for range in &mut self.resolver.recently_unloaded.0 {
            if range.start < coming.end && coming.start < range.end {
                *range = 0..0;
            }
        }
    }
}

fn find(saved: &[SavedName], stored: StoredAddress) -> Option<&[u8]> {
    let index = saved.binary_search_by_key(&stored, |saved| saved.stored);
    Some(&saved.get(index.ok()?)?.name)
}

fn write_unless_stale(
    out: &mut dyn fmt::Write,
    unloaded: &UnloadedText,
    buffer: &mut NameBuffer,
    stored: StoredAddress,
) -> fmt::Result {
    if unloaded.is_stale(stored.address, stored.epoch) {
        return write!(out, "{:#x}", stored.address);
    }
    write!(
        out,
        "{}",
        Escaped(buffer.name(stored.address, stored.style))
    )
}

pub(crate) fn copy_of(name: &[u8]) -> Result<KVec<u8>> {
    let mut copy = KVec::new();
    copy.extend_from_slice(name, GFP_KERNEL)?;
    Ok(copy)
}

/// A name up to its first NUL, with `\xNN` for a backslash and for all but printable ASCII.
///
/// Any user can name a task, and must not be able to forge a line or steer a terminal.
pub(crate) struct Escaped<'a>(pub(crate) &'a [u8]);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &byte in self.0.iter().take_while(|&&byte| byte != 0) {
            if matches!(byte, b' '..=b'~') && byte != b'\\' {
                fmt::Write::write_char(out, char::from(byte))?;
            } else {
                write!(out, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}
