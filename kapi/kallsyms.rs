// SPDX-License-Identifier: GPL-2.0

//! Names for addresses, as they are at this moment. The lookups take no lock.

use super::{bindings, compat::c_str_ptr};
use core::ffi::CStr;
use kernel::{ffi::c_int, prelude::*};

/// No name is longer, even with its offset and module.
pub(crate) const MAX_NAME_LEN: usize = bindings::RST_SYMBOL_LEN;

/// How to print an address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Style {
    /// `name+0x1/0x2 [module]`.
    Instruction,
    /// The same, but naming the caller even if its last instruction was the call.
    Return,
    /// `name [module]`.
    Function,
}

/// A function as the source names it, and where its symbol starts.
pub(crate) struct Function<'a> {
    /// Without the suffix that a compiler gives a copy or a part of it.
    pub(crate) name: &'a CStr,
    pub(crate) module: Option<&'a CStr>,
    pub(crate) start: usize,
}

/// The symbol that holds some address.
#[cfg(not(CONFIG_UNWINDER_ORC))]
pub(crate) struct Symbol<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) extent: core::ops::Range<usize>,
    pub(crate) is_built_in: bool,
}

/// Room for the longest name.
#[derive(Zeroable)]
pub(crate) struct NameBuffer {
    bytes: [u8; MAX_NAME_LEN],
}

impl NameBuffer {
    pub(crate) const fn new() -> Self {
        Self {
            bytes: [0; MAX_NAME_LEN],
        }
    }

    /// Names `address`. One without a symbol comes out in hexadecimal.
    pub(crate) fn name(&mut self, address: usize, style: Style) -> &[u8] {
        let buffer = self.bytes.as_mut_ptr();
        // `%pS` would put a second buffer of this size on the stack.
        // SAFETY: `buffer` has `KSYM_SYMBOL_LEN` bytes, and `address` is not dereferenced.
        let mut len = unsafe {
            match style {
                Style::Function => bindings::sprint_symbol_no_offset(buffer, address),
                Style::Instruction | Style::Return => bindings::sprint_symbol(buffer, address),
            }
        };
        // `sprint_backtrace()` is not exported, and differs only at the start of a symbol.
        if style == Style::Return && self.text(len).windows(5).any(|part| part == b"+0x0/") {
            let (buffer, format) = (self.bytes.as_mut_ptr(), c_str_ptr(c"%pB"));
            // SAFETY: `buffer` has that size, and the format takes one address, which it only names.
            len = unsafe { bindings::scnprintf(buffer, MAX_NAME_LEN, format, address) };
        }
        self.text(len)
    }

    fn text(&self, len: c_int) -> &[u8] {
        self.bytes.get(..len as usize).unwrap_or(&[])
    }

    /// The symbol that holds `address`. kallsyms exports a symbol's extent only as text.
    #[cfg(not(CONFIG_UNWINDER_ORC))]
    pub(crate) fn symbol(&mut self, address: usize) -> Option<Symbol<'_>> {
        let text = self.name(address, Style::Instruction);
        let mut parts = text.split(|byte| b"+/ ".contains(byte));
        let name = parts.next()?;
        let mut number = || parse_hex(parts.next()?);
        let start = address.checked_sub(number()?)?;
        Some(Symbol {
            name,
            extent: start..start.checked_add(number()?)?,
            // BPF programs come and go too, but show no module.
            is_built_in: parts.next().is_none() && !name.starts_with(b"bpf_"),
        })
    }

    /// The function that holds `address`. This allocates nothing, so it suits a hook.
    pub(crate) fn function(&mut self, address: usize) -> Option<Function<'_>> {
        let text = self.name(address, Style::Instruction);
        let offset = parse_hex(text.split(|byte| b"+/".contains(byte)).nth(1)?)?;
        let module_at = text.iter().position(|&byte| byte == b'[');
        let len = text.len();
        for byte in self.bytes.iter_mut().take(len) {
            if b".+ ]".contains(byte) {
                *byte = 0;
            }
        }
        let word = |start: usize| CStr::from_bytes_until_nul(self.bytes.get(start..)?).ok();
        Some(Function {
            name: word(0)?,
            module: module_at.and_then(|bracket| word(bracket + 1)),
            start: address.checked_sub(offset)?,
        })
    }
}

fn parse_hex(text: &[u8]) -> Option<usize> {
    usize::from_str_radix(core::str::from_utf8(text.strip_prefix(b"0x")?).ok()?, 16).ok()
}
