// SPDX-License-Identifier: GPL-2.0

//! What a function's code says of its frame, for when the stack leaves a doubt.

use crate::kapi::{bindings, kallsyms::NameBuffer};
use core::ops::Range;

/// How far into a function its prologue is looked for.
const MAX_SEARCH: usize = 4096;

const CALL: u8 = 0xe8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Prologue {
    /// It makes a record right below the return address.
    Plain,
    /// It aligns the stack, and makes a record from a copy of the return address.
    Realigning,
    /// No record is made in this stretch of code.
    Missing,
    /// The code follows neither convention, or cannot be found.
    Unknown,
}

/// A symbol lookup takes thousands of instructions, but few frames need one.
pub(super) struct Prologues(NameBuffer);

impl Prologues {
    /// That of the function that resumes at `address` after a call.
    pub(super) fn of_caller(&mut self, address: usize) -> Prologue {
        // A call may be its function's last instruction.
        let symbol = self.0.symbol(address.wrapping_sub(1));
        symbol.map_or(Prologue::Unknown, |symbol| search(symbol.extent))
    }

    /// That which lies between `address` and the start of its function.
    pub(super) fn before(&mut self, address: usize) -> Prologue {
        const FTRACES: [&[u8]; 2] = [b"ftrace_call", b"ftrace_regs_call"];
        match self.0.symbol(address) {
            Some(symbol) if !FTRACES.iter().any(|name| symbol.name.starts_with(name)) => {
                search(symbol.extent.start..address)
            }
            _ => Prologue::Unknown,
        }
    }
}

fn search(code: Range<usize>) -> Prologue {
    let (mut recent, mut found) = (0u32, Prologue::Plain);
    for address in code.take(MAX_SEARCH) {
        let Some(byte) = byte_at(address) else {
            return Prologue::Unknown;
        };
        recent = recent << 8 | u32::from(byte);
        match recent.to_be_bytes() {
            // push -8(%r10), or push -8(%r13)
            [0x41, 0xff, 0x72 | 0x75, 0xf8] => found = Prologue::Realigning,
            // mov %rsp, %rbp
            [_, 0x48, 0x89, 0xe5] => return found,
            _ => {}
        }
    }
    Prologue::Missing
}

/// The target of the direct call that returns to `address`.
pub(super) fn callee(address: usize) -> Option<usize> {
    let back = |distance| byte_at(address.wrapping_sub(distance));
    let offset = i32::from_le_bytes([back(4)?, back(3)?, back(2)?, back(1)?]);
    (back(5)? == CALL).then_some(address.wrapping_add_signed(offset as isize))
}

fn byte_at(address: usize) -> Option<u8> {
    // SAFETY: The helper survives any address.
    u8::try_from(unsafe { bindings::rst_read_code_byte(address) }).ok()
}
