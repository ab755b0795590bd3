// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What an instruction does to values, for any architecture. Registers have DWARF's numbers.

use super::ARGUMENTS;

/// How functions call each other.
pub struct Convention {
    pub arguments: [u8; ARGUMENTS],
    pub result: u8,
    pub stack_pointer: u8,
    /// The registers that a call preserves, as a bit mask.
    pub preserved: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u8),
    Constant(u64),
    /// The memory at a distance from the address in a register.
    Memory(u8, i64),
    /// The same in an element of an array that starts at that address.
    Element(u8, i64),
    /// An address that the linker has yet to fill in.
    Address,
    Other,
}

/// A test of the last comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Zero,
    NotZero,
    Other,
}

impl Condition {
    pub fn inverse(self) -> Self {
        match self {
            Self::Zero => Self::NotZero,
            Self::NotZero => Self::Zero,
            Self::Other => Self::Other,
        }
    }
}

/// Where there is a destination, it comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Nop,
    Move(Operand, Operand),
    And(Operand, Operand, Operand),
    Or(Operand, Operand, Operand),
    /// Adds a constant to a register of 64 bits, as for the address of a member.
    Offset(Operand, u8, i64),
    /// Gives the destination a value that is not followed, made from the operand if that is an address.
    Clobber(Operand, Operand),
    /// Takes the first source if the condition holds, and else the second.
    Select(Operand, Condition, Operand, Operand),
    /// Compares the bits that both operands have with zero.
    Test(Operand, Operand),
    /// Makes a comparison that is not followed.
    ClobberFlags,
    Branch(Condition, u64),
    Jump(u64),
    JumpThrough(Operand),
    /// The operand is [`Operand::Other`] for a direct call, and [`Operand::Address`] for one through
    /// a global variable.
    Call(Operand),
    Stop,
}

impl Op {
    pub fn falls_through(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::JumpThrough(_) | Self::Stop)
    }

    pub fn may_leave(self) -> bool {
        matches!(
            self,
            Self::Branch(..) | Self::Jump(_) | Self::JumpThrough(_) | Self::Call(_)
        )
    }

    /// The base and the offset of the word that it loads.
    pub fn loads_from(self) -> Option<(u8, i64)> {
        match self {
            Self::Move(_, from) | Self::Call(from) | Self::JumpThrough(from) => match from {
                Operand::Memory(base, offset) | Operand::Element(base, offset) => {
                    Some((base, offset))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// The register that gets a new pointer.
    pub fn result(self, convention: &Convention) -> Option<u8> {
        match self {
            Self::Move(Operand::Register(to), _)
            | Self::Offset(Operand::Register(to), ..)
            | Self::Clobber(Operand::Register(to), _) => Some(to),
            Self::Call(_) => Some(convention.result),
            _ => None,
        }
    }
}

/// One operation of the instruction at `address..end`, which may have several.
pub struct Instruction {
    pub address: u64,
    pub end: u64,
    pub op: Op,
}

impl Instruction {
    pub fn new(address: u64, end: u64, op: Op) -> Self {
        Self { address, end, op }
    }
}
