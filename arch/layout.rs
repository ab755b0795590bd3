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
    /// Returns the bytes of stack that a function uses at its first instruction.
    pub(crate) const fn size_at_entry(self) -> usize {
        match self {
            Self::ReturnAboveLocals => WORD,
            Self::LinkBelowLocals => 0,
        }
    }
}

/// The point at which a function of a backtrace resumes.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Location {
    pub(crate) address: usize,
    /// Whether the function was interrupted at `address`, rather than having made a call.
    pub(crate) interrupted: bool,
}

impl Location {
    pub(crate) const fn after_call(address: usize) -> Self {
        Self {
            address,
            interrupted: false,
        }
    }

    #[cfg_attr(
        CONFIG_X86_64,
        allow(dead_code, reason = "there only the timers use it")
    )]
    pub(crate) const fn interrupted_at(address: usize) -> Self {
        Self {
            address,
            interrupted: true,
        }
    }

    /// Returns an address within the function, even if a call was its last instruction.
    pub(crate) fn within_function(self) -> usize {
        self.address.wrapping_sub(usize::from(!self.interrupted))
    }
}

/// One function of a chain, and the slot on the stack that holds its address.
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    /// The location as it was before function_graph or a kretprobe replaced its address.
    pub(crate) location: Location,
    /// The greatest depth at which the address may be stored.
    pub(crate) deepest: usize,
    /// The least depth at which it may be stored. It equals `deepest` if the slot is known.
    pub(crate) shallowest: usize,
}

impl Frame {
    /// Returns a frame whose slot is at `depth`.
    pub(crate) const fn new(location: Location, depth: usize) -> Self {
        Self {
            location,
            deepest: depth,
            shallowest: depth,
        }
    }

    /// Returns the frame of a function that has made a call, and whose slot is at `depth`.
    pub(crate) const fn at(address: usize, depth: usize) -> Self {
        Self::new(Location::after_call(address), depth)
    }

    /// Returns a frame whose slot cannot be found.
    #[cfg(not(CONFIG_UNWINDER_ORC))]
    pub(crate) const fn without_slot(location: Location) -> Self {
        Self::new(location, 0)
    }
}

/// What an unwinder finds next, going outwards.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Frame(Frame),
    /// The last frame was the outermost on this stack.
    End,
    /// There are more frames, but the unwinder cannot find them.
    Lost,
    /// The next frame is our trampoline's: an interrupt arrived while the hook was running.
    Hook,
}
