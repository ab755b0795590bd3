// SPDX-License-Identifier: GPL-2.0

//! Marks the end of large frames, so that a peak counts them even if nothing is written there.
//!
//! An x86 call pushes its return address below the caller's frame, so no function needs this. An
//! arm64 call writes nothing, and clang puts the locals below the frame record.

use super::{layout::WORD, this, Call};
use crate::kapi::{
    alloc::zeroed,
    cpu::cond_resched_killable,
    kallsyms::NameBuffer,
    task::THREAD_SIZE,
    trace::ftrace::{Callback, Entry, Ops, OpsState},
};
use kernel::prelude::*;

/// More than the frame of [`Marker::called`]. The frames that are in use mark the stack themselves.
const OWN_FRAME: usize = 128;

/// Call sites, sorted, each with the size of its function's frame.
struct Marker(KVVec<(usize, usize)>);

impl Marker {
    fn address_below_frame(&self, call: &Call<'_>, site: usize) -> Option<usize> {
        let index = self.0.binary_search_by_key(&site, |&(site, _)| site).ok()?;
        let (_, stack) = call.on_stack()?;
        // The lowest word of a task's stack is its end marker.
        let depth = (stack.depth + self.0.get(index)?.1 + WORD).min(THREAD_SIZE - WORD);
        let in_use = stack
            .depth_of(call.hook_position())
            .checked_add(OWN_FRAME)?;
        (depth > in_use).then(|| stack.top - depth / WORD * WORD)
    }
}

impl Callback for Marker {
    fn called(&self, entry: &Entry) {
        let call = Call::from_ftrace(entry);
        if let Some(address) = self.address_below_frame(&call, entry.site()) {
            // SAFETY: That is an aligned word of the running stack, below every frame that is in use.
            unsafe { (address as *mut usize).write_volatile(call.address) };
        }
    }
}

/// A callback on the functions with large frames, until this is dropped.
pub(crate) struct FrameMarks {
    _ops: Ops<Marker>,
}

impl FrameMarks {
    /// Marks the frames that can end more than `bound` bytes below their last write.
    ///
    /// `sites` is sorted. Returns `None` if none of their functions has such a frame.
    pub(crate) fn new(sites: &[usize], bound: usize) -> Result<Option<Self>> {
        let (mut frames, mut marked) = (KVVec::new(), KVVec::new());
        let mut names = zeroed::<NameBuffer>()?;
        for &site in sites {
            if let Some(size) = this::unwritten_frame(site, bound, &mut names) {
                frames.push((site, size), GFP_KERNEL)?;
                marked.push(site, GFP_KERNEL)?;
            }
            cond_resched_killable()?;
        }
        if marked.is_empty() {
            return Ok(None);
        }
        let mut ops = Ops::new(Marker(frames))?;
        ops.select(&marked, OpsState::On)?;
        Ok(Some(Self { _ops: ops }))
    }
}
