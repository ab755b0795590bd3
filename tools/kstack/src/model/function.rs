// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A function of a binary: its symbols, the layout of its frame, and the calls that it makes.

use std::ops::Range;
use std::sync::Arc;

use crate::model::frame::{Evidence, Kind, Obstacle};
use crate::model::names;

/// Who may refer to a symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Binding {
    /// Its own source file.
    Local,
    /// Any file, unless another defines the name too.
    Weak,
    /// Any file of its binary.
    Global,
    /// Other modules as well.
    Exported,
}

/// A name for an address in a function.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// The name as the linker has it.
    pub name: String,
    /// The address, in the binary's own address space.
    pub address: u64,
    /// Who may refer to it.
    pub binding: Binding,
}

/// A function's use of the stack.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The whole frame at its largest; for an unbounded frame, the part that is known.
    pub size: u64,
    /// The frame without pushed arguments and without what realignment may take.
    pub fixed: u64,
    /// Whether `size` is always used, at most used, or at least used.
    pub kind: Kind,
    /// Why the size is [`Kind::Partial`].
    pub obstacle: Option<Obstacle>,
    /// What `size` was read from.
    pub evidence: Evidence,
    /// The bytes of the return address and the pushed registers. Always 0 except on x86.
    pub pushed_registers: u64,
    /// How far down the frame the frame pointer points, if there is one.
    pub frame_pointer: Option<u64>,
}

/// What a call goes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Callee {
    /// A function of the same binary, by its index.
    Function(usize),
    /// A symbol that another binary must define.
    Import(Box<str>),
    /// Whatever a pointer holds.
    Indirect,
    /// An address that no symbol covers.
    Unnamed(u64),
}

/// A call or a tail call.
#[derive(Clone, Debug)]
pub struct Call {
    /// The address after the instruction.
    pub return_address: u64,
    /// The caller's bytes on the stack during the call: the Size of its row in a stack trace. For a
    /// realigned frame it is the most that the row can show.
    pub depth: u64,
    /// What is called.
    pub callee: Callee,
    /// It is a tail call: the callee returns to the caller's caller.
    pub is_tail: bool,
    /// The callee runs on an interrupt stack.
    pub switches_stack: bool,
}

/// A function with its cold parts.
#[derive(Debug)]
pub struct Function {
    /// Its own symbol first, then aliases, cold parts and inner labels.
    pub symbols: Vec<Symbol>,
    /// The ranges of its code. The first has the entry. In a relocatable file, kstack assigns the
    /// addresses.
    pub parts: Vec<Range<u64>>,
    /// The source file that was compiled to make it.
    pub file: Option<Arc<str>>,
    /// Its frame.
    pub layout: Layout,
    /// Its calls, in the order of the code.
    pub calls: Vec<Call>,
    /// Whether the tracer can see its calls. Rust code, assembly and most of `lib/` have no hook.
    pub(crate) is_traceable: bool,
    /// The value of its symbol in the file.
    pub(crate) value: u64,
}

impl Function {
    /// The name that the linker knows.
    pub fn symbol(&self) -> &str {
        &self.symbols[0].name
    }

    /// The demangled name.
    pub fn name(&self) -> String {
        names::demangle(self.symbol()).into_owned()
    }

    /// Its own symbol, and then its aliases.
    pub fn entry_symbols(&self) -> impl Iterator<Item = &Symbol> {
        (self.symbols.iter()).filter(|symbol| symbol.address == self.address())
    }

    /// The address of its entry.
    pub fn address(&self) -> u64 {
        self.parts[0].start
    }

    /// The call that returns to `address`, as a row of a stack trace does.
    pub fn call_returning_to(&self, address: u64) -> Option<&Call> {
        (self.calls.iter()).find(|call| call.return_address == address && !call.is_tail)
    }
}
