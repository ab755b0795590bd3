// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Follows values through a function: what it passes to each callee, where it got each pointer that
//! it calls, and which of its calls cannot happen if an argument is NULL or is not.
//!
//! A decoder for each architecture reduces instructions to a few operations ([`op`]). Only x86-64 and
//! arm64 have one.

mod arm64;
mod op;
mod state;
mod x86;

use std::collections::{BTreeSet, HashMap};

use crate::model::arch::Arch;
use crate::model::function::{Call, Function};
use crate::readers::binary::Binary;
use crate::readers::debug_info::Load;
use crate::readers::elf::Elf;
use op::{Condition, Convention, Instruction, Op};
use state::{Origin, State};

/// How many arguments are followed: those that x86-64 passes in registers.
pub const ARGUMENTS: usize = 6;
/// The most loads that lead to a called pointer and are kept.
const MAX_LOADS: usize = 4;
/// How often each instruction may be passed, on average, before a function is given up.
const MAX_PASSES: usize = 24;

/// Whether a value is zero, as a NULL pointer and `false` are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Nullness {
    #[default]
    Unknown,
    Null,
    NotNull,
}

/// What is known of a function's arguments.
pub type Assumptions = [Nullness; ARGUMENTS];

/// What is known of one argument of a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Argument {
    /// Those of its low bits that are certainly clear.
    pub zeros: u16,
    /// Those that are certainly set.
    pub ones: u16,
    pub nullness: Nullness,
    /// The caller's own arguments that it may be made from by masks, as a bit mask.
    pub made_from: u8,
    /// The caller's own argument that it is, as a bit mask.
    pub copy_of: u8,
}

/// What is known of a call that can happen.
#[derive(Clone, Debug, Default)]
pub struct CallFacts {
    pub arguments: [Argument; ARGUMENTS],
    /// For a call through a pointer, the load that gave it, then the load that gave that one's base.
    pub loads: Vec<Load>,
}

/// What is known of a function.
pub struct Facts {
    /// The arguments that it compares with zero, as a bit mask.
    pub tested: u8,
    /// For each of [`Function::calls`], its facts, or `None` if it cannot happen.
    pub calls: Vec<Option<CallFacts>>,
}

impl Facts {
    fn unknown(function: &Function) -> Self {
        Self {
            tested: 0,
            calls: vec![Some(CallFacts::default()); function.calls.len()],
        }
    }
}

/// Follows values in the functions of one binary.
pub struct Flow<'a> {
    elf: Option<Elf<'a>>,
    /// The register that the retpoline at each address jumps to.
    retpolines: HashMap<u64, u8>,
}

impl<'a> Flow<'a> {
    pub fn new(binary: &'a Binary) -> Self {
        let symbols = binary.functions().iter().flat_map(|it| &it.symbols);
        let retpolines = symbols.filter_map(|it| Some((it.address, x86::retpoline(&it.name)?)));
        Self {
            elf: binary.elf().ok(),
            retpolines: retpolines.collect(),
        }
    }

    /// The facts of `function`, if its arguments are as `assumed`.
    pub fn facts(&self, function: &Function, assumed: Assumptions) -> Facts {
        let Some(elf) = self.elf.as_ref().filter(|_| !function.calls.is_empty()) else {
            return Facts::unknown(function);
        };
        let mut code = Vec::new();
        for part in &function.parts {
            match elf.arch {
                Arch::X86_64 => x86::decode(elf, part, &self.retpolines, &mut code),
                Arch::Arm64 => arm64::decode(elf, part, &mut code),
                _ => return Facts::unknown(function),
            }
            code.push(Instruction::new(part.end, part.end, Op::Stop));
        }
        let convention = match elf.arch {
            Arch::X86_64 => &x86::CONVENTION,
            _ => &arm64::CONVENTION,
        };
        let facts = Walk::new(&code, convention).run(function, assumed);
        facts.unwrap_or_else(|| Facts::unknown(function))
    }
}

/// The search for the values at each instruction of one function.
struct Walk<'a> {
    code: &'a [Instruction],
    convention: &'a Convention,
    /// For each instruction, the one that it jumps to, if that is in this function.
    jumps: Vec<Option<usize>>,
    /// The state at each instruction at which paths meet.
    states: Vec<Option<Box<State>>>,
    is_label: Vec<bool>,
    pending: BTreeSet<usize>,
    /// The facts of each way out that was taken, by the address after it.
    exits: HashMap<u64, ([Argument; ARGUMENTS], Origin)>,
    /// For each load, the origin of its base and the registers that held it.
    bases: HashMap<usize, (Origin, u32)>,
    tested: u8,
}

impl<'a> Walk<'a> {
    fn new(code: &'a [Instruction], convention: &'a Convention) -> Self {
        let real = code
            .iter()
            .enumerate()
            .filter(|(_, it)| it.end > it.address);
        let indexes: HashMap<u64, usize> = real.rev().map(|(at, it)| (it.address, at)).collect();
        let jump = |it: &Instruction| match it.op {
            Op::Jump(target) | Op::Branch(_, target) => indexes.get(&target).copied(),
            _ => None,
        };
        let jumps = Vec::from_iter(code.iter().map(jump));
        let mut is_label = vec![false; code.len()];
        jumps.iter().flatten().for_each(|&to| is_label[to] = true);
        Self {
            code,
            convention,
            jumps,
            states: vec![None; code.len()],
            is_label,
            pending: BTreeSet::new(),
            exits: HashMap::new(),
            bases: HashMap::new(),
            tested: 0,
        }
    }

    fn run(mut self, function: &Function, assumed: Assumptions) -> Option<Facts> {
        self.merge(0, &State::at_entry(self.convention, assumed));
        for start in self.hidden_entries() {
            self.is_label[start] = true;
            self.merge(start, &State::untouched());
        }
        let mut steps_left = self.code.len() * MAX_PASSES;
        while let Some(start) = self.pending.pop_first() {
            steps_left = steps_left.checked_sub(self.follow(start)?)?;
        }
        let leaves = |it: &&Instruction| it.op.may_leave();
        let ends = BTreeSet::from_iter(self.code.iter().filter(leaves).map(|it| it.end));
        let facts = |call: &Call| match self.exits.get(&call.return_address) {
            Some(&(arguments, pointer)) => Some(CallFacts {
                arguments,
                loads: self.loads(pointer),
            }),
            None => (!ends.contains(&call.return_address)).then(CallFacts::default),
        };
        Some(Facts {
            tested: self.tested,
            calls: function.calls.iter().map(facts).collect(),
        })
    }

    /// The instructions that only a jump table, a static key or an exception leads to.
    fn hidden_entries(&self) -> Vec<usize> {
        let (mut is_reached, mut entries) = (vec![false; self.code.len()], Vec::new());
        for start in 0..self.code.len() {
            if is_reached[start] || start > 0 && matches!(self.code[start].op, Op::Stop | Op::Nop) {
                continue;
            }
            entries.extend(Some(start).filter(|&start| start > 0));
            let mut pending = vec![start];
            while let Some(index) = pending.pop() {
                if !std::mem::replace(&mut is_reached[index], true) {
                    pending.extend(self.jumps[index]);
                    pending.extend(self.code[index].op.falls_through().then_some(index + 1));
                }
            }
        }
        entries
    }

    fn merge(&mut self, index: usize, state: &State) {
        let has_changed = match &mut self.states[index] {
            Some(known) => known.join(state),
            empty => empty.replace(Box::new(state.clone())).is_none(),
        };
        if has_changed {
            self.pending.insert(index);
        }
    }

    /// Follows the code from `start` to the next label. Returns how many instructions that were.
    fn follow(&mut self, start: usize) -> Option<usize> {
        let mut state = State::clone(self.states[start].as_ref()?);
        for (index, instruction) in self.code.iter().enumerate().skip(start) {
            if index > start && self.is_label[index] {
                self.merge(index, &state);
                return Some(index - start);
            }
            if let Some(base) = instruction.op.loads_from() {
                self.bases.insert(index, state.holders(base.0));
            }
            let goes_on = match instruction.op {
                Op::Stop => false,
                Op::Call(pointer) | Op::JumpThrough(pointer) => {
                    let origin = state.read(pointer, index).origin;
                    self.leave(instruction, &state, origin);
                    state.call(self.convention, index, pointer);
                    instruction.op.falls_through()
                }
                Op::Jump(_) => {
                    self.jump(index, &state);
                    false
                }
                Op::Branch(condition, _) => self.branch(index, condition, &mut state),
                op => {
                    self.tested |= state.execute(op, index);
                    true
                }
            };
            if !goes_on {
                return Some(index + 1 - start);
            }
        }
        None
    }

    /// Returns whether the branch can fall through, and leaves `state` as it then is.
    fn branch(&mut self, index: usize, condition: Condition, state: &mut State) -> bool {
        let is_taken = state.decides(condition);
        if is_taken != Some(false) {
            let mut taken = state.clone();
            taken.assume(condition);
            self.jump(index, &taken);
        }
        state.assume(condition.inverse());
        is_taken != Some(true)
    }

    fn jump(&mut self, index: usize, state: &State) {
        match self.jumps[index] {
            Some(target) => self.merge(target, state),
            None => self.leave(&self.code[index], state, Origin::Unknown),
        }
    }

    /// The last pass over an instruction has the most general state, so it replaces the others.
    fn leave(&mut self, instruction: &Instruction, state: &State, pointer: Origin) {
        let arguments = self.convention.arguments.map(|it| state.argument(it));
        self.exits.insert(instruction.end, (arguments, pointer));
    }

    fn loads(&self, mut origin: Origin) -> Vec<Load> {
        let mut loads = Vec::new();
        while let Origin::Instruction(index) = origin
            && let instruction = &self.code[index as usize]
            && let Some((_, offset)) = instruction.op.loads_from()
            && let Some(&(base, holders)) = self.bases.get(&(index as usize))
            && loads.len() < MAX_LOADS
        {
            let held = (0..32).filter(|register| holders >> register & 1 != 0);
            let mut places = Vec::from_iter(held.map(|register| (instruction.address, register)));
            // A variable is often described only for a while after it has got its value.
            places.extend(match base {
                Origin::Argument(at) => {
                    Some((self.code[0].address, self.convention.arguments[at as usize]))
                }
                Origin::Instruction(at) => {
                    let source = &self.code[at as usize];
                    source.op.result(self.convention).map(|it| (source.end, it))
                }
                Origin::Unknown | Origin::Untouched => None,
            });
            loads.push(Load {
                base: (places
                    .into_iter()
                    .map(|(at, register)| (at, register.into())))
                .collect(),
                offset,
            });
            origin = base;
        }
        loads
    }
}
