// SPDX-License-Identifier: GPL-2.0

//! Frames as an unwinder reports them, and the rules for where they keep a return address.
//!
//! A depth is a distance in bytes from the top of the stack.

/// The size of a stack slot.
pub(crate) const WORD: usize = core::mem::size_of::<usize>();

/// Where a function keeps the address that it returns to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layout {
    /// Above its locals, where the call instruction put it.
    #[cfg_attr(
        CONFIG_ARM64,
        allow(dead_code, reason = "no arm64 call pushes anything")
    )]
    ReturnAboveLocals,
    /// Below its locals, where it saved the link register.
    #[cfg_attr(CONFIG_X86_64, expect(dead_code, reason = "no x86 frame is like this"))]
    LinkBelowLocals,
}

impl Layout {
    /// The stack that a function uses at its first instruction.
    pub(crate) const fn size_at_entry(self) -> usize {
        match self {
            Self::ReturnAboveLocals => WORD,
            Self::LinkBelowLocals => 0,
        }
    }
}

/// One function of a backtrace.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// Where it resumes, as it was before function_graph or a kretprobe redirected it.
    pub(crate) address: usize,
    /// Whether it was interrupted at `address`, rather than having made a call.
    pub(crate) interrupted: bool,
    /// The greatest depth at which `address` may be stored.
    pub(crate) deepest: usize,
    /// The least such depth. It equals `deepest` if the unwinder knows the slot.
    pub(crate) shallowest: usize,
}

impl Frame {
    /// A frame whose slot is known.
    pub(crate) const fn at(address: usize, depth: usize) -> Self {
        Self {
            address,
            interrupted: false,
            deepest: depth,
            shallowest: depth,
        }
    }

    /// A frame whose slot cannot be found.
    #[cfg_attr(
        CONFIG_UNWINDER_ORC,
        expect(dead_code, reason = "ORC finds every slot")
    )]
    pub(crate) const fn unplaced(address: usize) -> Self {
        Self::at(address, 0)
    }
}

/// What an unwinder finds next, going outwards.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Frame(Frame),
    /// The last frame was the outermost on this stack.
    End,
    /// There are more frames, but it cannot tell where.
    Lost,
    /// The next frame is our trampoline's: an interrupt arrived while the hook was running.
    Hook,
}
