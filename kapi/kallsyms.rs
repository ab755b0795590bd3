// SPDX-License-Identifier: GPL-2.0

//! Names for addresses, as they are at this moment. The lookups take no lock.

use super::bindings;
use kernel::prelude::*;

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

    /// An address without a symbol comes out in hexadecimal.
    pub(crate) fn name(&mut self, address: usize, style: Style) -> &[u8] {
        let buffer = self.bytes.as_mut_ptr();
        // SAFETY: `buffer` is as long as the helpers need, and `address` is not dereferenced.
        let len = unsafe {
            match style {
                Style::Instruction => bindings::rst_print_address(buffer, address),
                Style::Return => bindings::rst_print_return_address(buffer, address),
                Style::Function => bindings::rst_print_function(buffer, address),
            }
        };
        self.bytes.get(..len as usize).unwrap_or(&[])
    }

    /// The module that holds `address`, unless it is the kernel's own.
    pub(crate) fn module(&mut self, address: usize) -> Option<&[u8]> {
        let name = self.name(address, Style::Function).strip_suffix(b"]")?;
        name.rsplit(|&byte| byte == b'[').next()
    }
}
