// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What is known of the registers and of the frame's slots at one instruction.

use super::op::{Condition, Convention, Op, Operand};
use super::{Argument, Assumptions, Nullness};

/// The most slots that are followed at once.
const MAX_SLOTS: usize = 24;

/// Where a value came from. Copies of a value have one origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Unknown,
    Argument(u8),
    Instruction(u32),
    /// The register has not been written since a jump that the code does not show. It has whatever
    /// value it has on the other paths.
    Untouched,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    zeros: u16,
    ones: u16,
    nullness: Nullness,
    made_from: u8,
    pub origin: Origin,
    /// For an address in the frame, its distance from the stack pointer at the entry.
    in_frame: Option<i32>,
}

impl Value {
    fn constant(value: u64) -> Self {
        Self {
            zeros: !value as u16,
            ones: value as u16,
            nullness: if value == 0 {
                Nullness::Null
            } else {
                Nullness::NotNull
            },
            ..Self::default()
        }
    }

    fn join(self, other: Self) -> Self {
        fn common<T: Default + PartialEq>(a: T, b: T) -> T {
            if a == b { a } else { T::default() }
        }
        match (self.origin, other.origin) {
            (Origin::Untouched, _) => other,
            (_, Origin::Untouched) => self,
            _ => Self {
                zeros: self.zeros & other.zeros,
                ones: self.ones & other.ones,
                nullness: common(self.nullness, other.nullness),
                made_from: self.made_from | other.made_from,
                origin: common(self.origin, other.origin),
                in_frame: common(self.in_frame, other.in_frame),
            },
        }
    }

    fn and(self, other: Self) -> Self {
        let is_null = [self.nullness, other.nullness].contains(&Nullness::Null);
        self.with_bits(other, self.zeros | other.zeros, self.ones & other.ones)
            .unless(is_null.then_some(Nullness::Null))
    }

    fn or(self, other: Self) -> Self {
        let nullness = match (self.nullness, other.nullness) {
            (Nullness::NotNull, _) | (_, Nullness::NotNull) => Some(Nullness::NotNull),
            (Nullness::Null, Nullness::Null) => Some(Nullness::Null),
            _ => None,
        };
        self.with_bits(other, self.zeros & other.zeros, self.ones | other.ones)
            .unless(nullness)
    }

    fn with_bits(self, other: Self, zeros: u16, ones: u16) -> Self {
        Self {
            zeros,
            ones,
            nullness: if ones == 0 {
                Nullness::Unknown
            } else {
                Nullness::NotNull
            },
            made_from: self.made_from | other.made_from,
            ..Self::default()
        }
    }

    /// This value, with another nullness if one is `known`.
    fn unless(self, known: Option<Nullness>) -> Self {
        Self {
            nullness: known.unwrap_or(self.nullness),
            ..self
        }
    }

    fn copy_of(self) -> u8 {
        match self.origin {
            Origin::Argument(index) => 1 << index,
            _ => 0,
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct State {
    registers: [Value; 32],
    /// Values that were spilled, by their distance from the stack pointer at the entry.
    slots: Vec<(i32, Value)>,
    /// Other code may write from this distance upwards, because it has been given an address there.
    escaped: i32,
    /// The value that was last compared with zero.
    compared: Value,
    /// Whether the slots are as on the other paths. See [`Origin::Untouched`].
    has_untouched_slots: bool,
}

impl State {
    pub fn untouched() -> Self {
        let untouched = Value {
            origin: Origin::Untouched,
            ..Value::default()
        };
        Self {
            registers: [untouched; 32],
            slots: Vec::new(),
            escaped: i32::MAX,
            compared: Value::default(),
            has_untouched_slots: true,
        }
    }

    pub fn at_entry(convention: &Convention, assumed: Assumptions) -> Self {
        let mut registers = [Value::default(); 32];
        registers[usize::from(convention.stack_pointer)].in_frame = Some(0);
        for ((index, register), nullness) in (0..).zip(convention.arguments).zip(assumed) {
            registers[usize::from(register)] = Value {
                nullness,
                made_from: 1 << index,
                origin: Origin::Argument(index),
                ..Value::default()
            };
        }
        Self {
            registers,
            has_untouched_slots: false,
            ..Self::untouched()
        }
    }

    /// Keeps only what also holds in `other`. Returns whether that has changed anything.
    pub fn join(&mut self, other: &Self) -> bool {
        let old = self.clone();
        if self.has_untouched_slots {
            self.slots.clone_from(&other.slots);
        } else if !other.has_untouched_slots {
            self.slots.retain_mut(|(offset, value)| {
                other
                    .slot(*offset)
                    .inspect(|&it| *value = value.join(it))
                    .is_some()
            });
        }
        self.has_untouched_slots &= other.has_untouched_slots;
        for (index, &theirs) in other.registers.iter().enumerate() {
            let ours = self.registers[index];
            self.registers[index] = ours.join(theirs);
            if self.registers[index].in_frame.is_none() {
                self.escape(ours.in_frame);
                self.escape(theirs.in_frame);
            }
        }
        self.escape(Some(other.escaped));
        self.compared = self.compared.join(other.compared);
        *self != old
    }

    fn slot(&self, offset: i32) -> Option<Value> {
        (self.slots.iter()).find_map(|&(own, value)| (own == offset).then_some(value))
    }

    fn escape(&mut self, offset: Option<i32>) {
        if let Some(offset) = offset.filter(|&offset| offset < self.escaped) {
            self.escaped = offset;
            self.slots.retain(|&(own, _)| own < offset);
        }
    }

    fn register(&self, register: u8) -> Value {
        Some(self.registers[usize::from(register)])
            .filter(|value| value.origin != Origin::Untouched)
            .unwrap_or_default()
    }

    fn frame_offset(&self, base: u8, offset: i64) -> Option<i32> {
        self.register(base)
            .in_frame?
            .checked_add(offset.try_into().ok()?)
    }

    /// The origin of a register's value, and all the registers that hold it, as a bit mask.
    pub fn holders(&self, register: u8) -> (Origin, u32) {
        let origin = self.register(register).origin;
        let holds =
            |&other: &u8| origin != Origin::Unknown && self.register(other).origin == origin;
        (
            origin,
            (0..32)
                .filter(holds)
                .fold(1 << register, |all, it| all | 1 << it),
        )
    }

    pub fn argument(&self, register: u8) -> Argument {
        let value = self.register(register);
        Argument {
            zeros: value.zeros,
            ones: value.ones,
            nullness: value.nullness,
            made_from: value.made_from,
            copy_of: value.copy_of(),
        }
    }

    /// The value of an operand of the operation at `index`.
    pub fn read(&self, operand: Operand, index: usize) -> Value {
        match operand {
            Operand::Register(register) => self.register(register),
            Operand::Constant(value) => Value::constant(value),
            Operand::Memory(base, offset) => (self.frame_offset(base, offset))
                .and_then(|offset| self.slot(offset))
                .unwrap_or(made_at(index)),
            Operand::Address => made_at(index).unless(Some(Nullness::NotNull)),
            Operand::Element(..) | Operand::Other => made_at(index),
        }
    }

    fn write(&mut self, operand: Operand, value: Value) {
        if let Operand::Register(register) = operand {
            self.registers[usize::from(register)] = value;
            return;
        }
        self.escape(value.in_frame);
        if let Operand::Element(base, offset) = operand {
            self.escape(self.frame_offset(base, offset));
        }
        if let Operand::Memory(base, offset) = operand
            && let Some(offset) = self.frame_offset(base, offset)
        {
            self.slots.retain(|&(own, _)| own.abs_diff(offset) >= 4);
            // Spilled values come from registers that hold something known, or that a load has filled.
            let is_of_use = value != Value::default();
            if offset < self.escaped && is_of_use && self.slots.len() < MAX_SLOTS {
                self.slots.push((offset, value));
            }
        }
    }

    /// Applies an operation that does not jump. Returns the arguments that it compares with zero.
    pub fn execute(&mut self, op: Op, index: usize) -> u8 {
        let read = |operand| self.read(operand, index);
        let (to, value) = match op {
            Op::Move(to, from) => (to, read(from)),
            Op::And(to, a, b) => (to, read(a).and(read(b))),
            Op::Or(to, a, b) => (to, read(a).or(read(b))),
            Op::Offset(to, base, 0) => (to, self.register(base)),
            Op::Offset(to, base, offset) => {
                let in_frame = self.frame_offset(base, offset);
                // A small step may be that of a counter, which can reach zero from below.
                let is_address = offset >= 8 || in_frame.is_some();
                let value = made_at(index).unless(is_address.then_some(Nullness::NotNull));
                (to, Value { in_frame, ..value })
            }
            Op::Clobber(to, from) => {
                let escaping = read(from).in_frame;
                self.escape(escaping);
                (to, made_at(index))
            }
            Op::Select(to, condition, a, b) => {
                let (a, b) = (read(a), read(b));
                let mut value = match self.decides(condition) {
                    Some(holds) => {
                        if holds {
                            a
                        } else {
                            b
                        }
                    }
                    None => a.join(b),
                };
                value.made_from |= self.compared.made_from;
                if value.in_frame.is_none() {
                    self.escape(a.in_frame.into_iter().chain(b.in_frame).min());
                }
                (to, value)
            }
            Op::Test(a, b) => {
                let tested = read(a).copy_of();
                self.compared = if a == b {
                    read(a)
                } else {
                    read(a).and(read(b))
                };
                return tested;
            }
            Op::ClobberFlags => {
                self.compared = Value::default();
                return 0;
            }
            _ => return 0,
        };
        self.write(to, value);
        0
    }

    /// Applies the call of `callee` at `index`.
    pub fn call(&mut self, convention: &Convention, index: usize, callee: Operand) {
        // Paravirtual operations, such as masking interrupts, preserve all but the result. After any
        // other call through a variable, no code reads what that has changed.
        let preserves_all = callee == Operand::Address;
        for register in (0..32).filter(|register| convention.preserved >> register & 1 == 0) {
            self.escape(self.registers[register].in_frame);
            if !preserves_all {
                self.registers[register] = Value::default();
            }
        }
        self.registers[usize::from(convention.result)] = made_at(index);
        self.compared = Value::default();
    }

    /// Whether `condition` holds, if the arguments decide that. A constant alone is not trusted,
    /// because the kernel patches some at run time.
    pub fn decides(&self, condition: Condition) -> Option<bool> {
        let is_known = self.compared.made_from != 0 && self.compared.nullness != Nullness::Unknown;
        (is_known && condition != Condition::Other)
            .then(|| (self.compared.nullness == Nullness::Null) == (condition == Condition::Zero))
    }

    /// Learns of every copy of the compared value that `condition` holds.
    pub fn assume(&mut self, condition: Condition) {
        let nullness = match condition {
            _ if self.compared.origin == Origin::Unknown => return,
            Condition::Zero => Nullness::Null,
            Condition::NotZero => Nullness::NotNull,
            Condition::Other => return,
        };
        let slots = self.slots.iter_mut().map(|(_, value)| value);
        for value in self.registers.iter_mut().chain(slots) {
            if value.origin == self.compared.origin {
                value.nullness = nullness;
            }
        }
    }
}

fn made_at(index: usize) -> Value {
    Value {
        origin: Origin::Instruction(index as u32),
        ..Value::default()
    }
}
