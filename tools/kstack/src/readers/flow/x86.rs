// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reduces x86-64 instructions to operations on values.

use std::collections::HashMap;
use std::ops::Range;

use iced_x86::{
    ConditionCode, Decoder, DecoderOptions, FlowControl, Instruction as Decoded,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::op::{Condition, Convention, Instruction, Op, Operand};
use crate::readers::elf::Elf;

/// The registers in DWARF's order.
const NAMES: [&str; 16] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13",
    "r14", "r15",
];
const FRAME_POINTER: u8 = 6;
const STACK_POINTER: u8 = 7;

pub const CONVENTION: Convention = Convention {
    arguments: [5, 4, 1, 2, 8, 9],
    result: 0,
    stack_pointer: STACK_POINTER,
    preserved: 0xf0c8,
};

/// The register that the function `name` jumps to, if it is a retpoline.
pub fn retpoline(name: &str) -> Option<u8> {
    let (_, register) = name.strip_prefix("__x86_indirect_")?.rsplit_once('_')?;
    Some(NAMES.iter().position(|&it| it == register)? as u8)
}

pub fn decode(
    elf: &Elf<'_>,
    part: &Range<u64>,
    retpolines: &HashMap<u64, u8>,
    out: &mut Vec<Instruction>,
) {
    let mut factory = InstructionInfoFactory::new();
    for decoded in Decoder::with_ip(64, elf.code(part), part.start, DecoderOptions::NONE) {
        let mut emit = |op| out.push(Instruction::new(decoded.ip(), decoded.next_ip(), op));
        let relocated =
            (decoded.len() > 4).then(|| elf.branches.target(decoded.next_ip().wrapping_sub(4)));
        let target = relocated.flatten().unwrap_or(decoded.near_branch_target());
        let through = || {
            let imported = || retpoline(str::from_utf8(elf.import_at(target)?).ok()?);
            retpolines
                .get(&target)
                .copied()
                .or_else(imported)
                .map(Operand::Register)
        };
        match decoded.flow_control() {
            // ftrace's call comes before the arguments have been saved, and preserves them.
            FlowControl::Call
                if decoded.ip().wrapping_sub(part.start) <= 4 && elf.starts_with_hook(part) =>
            {
                emit(Op::Nop)
            }
            FlowControl::Call => emit(Op::Call(through().unwrap_or(Operand::Other))),
            FlowControl::IndirectCall if decoded.is_ip_rel_memory_operand() => {
                emit(Op::Call(Operand::Address))
            }
            FlowControl::IndirectCall => emit(Op::Call(operand(&decoded, 0, elf))),
            FlowControl::IndirectBranch => emit(Op::JumpThrough(operand(&decoded, 0, elf))),
            FlowControl::UnconditionalBranch if elf.is_feature_test(target) => emit(Op::Nop),
            FlowControl::UnconditionalBranch => {
                emit(through().map_or(Op::Jump(target), Op::JumpThrough))
            }
            FlowControl::ConditionalBranch => emit(Op::Branch(condition(&decoded), target)),
            // The code after a warning's trap goes on with the same values.
            FlowControl::Next | FlowControl::Exception if !decoded.is_invalid() => {
                data_ops(&decoded, elf, &mut factory, emit)
            }
            _ => emit(Op::Stop),
        }
    }
}

fn data_ops(
    decoded: &Decoded,
    elf: &Elf<'_>,
    factory: &mut InstructionInfoFactory,
    mut emit: impl FnMut(Op),
) {
    use Mnemonic::*;
    let (first, second) = (operand(decoded, 0, elf), operand(decoded, 1, elf));
    let (stack, top) = (
        Operand::Register(STACK_POINTER),
        Operand::Memory(STACK_POINTER, 0),
    );
    let is_wide = decoded.op0_register().is_gpr64();
    match (decoded.mnemonic(), first, second) {
        (Nop | Endbr64, ..) => emit(Op::Nop),
        (Ud0 | Ud1 | Ud2, ..) => emit(Op::Stop),
        (Push, ..) => {
            emit(Op::Move(Operand::Memory(STACK_POINTER, -8), first));
            emit(Op::Offset(stack, STACK_POINTER, -8));
        }
        (Pop, Operand::Register(_), _) => {
            emit(Op::Move(first, top));
            emit(Op::Offset(stack, STACK_POINTER, 8));
        }
        (Leave, ..) => {
            emit(Op::Offset(stack, FRAME_POINTER, 8));
            emit(Op::Clobber(
                Operand::Register(FRAME_POINTER),
                Operand::Other,
            ));
        }
        (Mov | Movzx | Movsx | Movsxd, ..) if !is_high_byte(decoded.op0_register()) => {
            emit(Op::Move(first, second))
        }
        (Lea, _, Operand::Memory(base, offset)) if is_wide => emit(Op::Offset(first, base, offset)),
        (Lea, ..) if decoded.is_ip_rel_memory_operand() => emit(Op::Move(first, Operand::Address)),
        (Lea, ..) => emit(Op::Clobber(first, register(decoded.memory_base()))),
        (Test, ..) => emit(Op::Test(first, second)),
        (Cmp, _, Operand::Constant(0)) => emit(Op::Test(first, first)),
        (And | Or, ..) => {
            let to = whole_register(decoded.op0_register()).map_or(first, Operand::Register);
            let mask = widened(decoded, second);
            emit(if decoded.mnemonic() == And {
                Op::And(to, to, mask)
            } else {
                Op::Or(to, to, mask)
            });
            emit(Op::ClobberFlags);
        }
        (Xor, Operand::Register(_), _) if first == second => {
            emit(Op::Move(first, Operand::Constant(0)));
            emit(Op::ClobberFlags);
        }
        (Add | Sub, Operand::Register(base), Operand::Constant(amount)) if is_wide => {
            let sign = if decoded.mnemonic() == Add { 1 } else { -1 };
            emit(Op::Offset(first, base, (amount as i64).wrapping_mul(sign)));
            emit(Op::ClobberFlags);
        }
        _ if decoded.condition_code() != ConditionCode::None && first != Operand::Other => {
            let (a, b) = match decoded.op_count() {
                1 => (Operand::Constant(1), Operand::Constant(0)),
                _ => (second, first),
            };
            emit(Op::Select(first, condition(decoded), a, b));
        }
        _ => clobber(decoded, (first, second), factory, emit),
    }
}

/// Forgets whatever an instruction writes.
fn clobber(
    decoded: &Decoded,
    (first, second): (Operand, Operand),
    factory: &mut InstructionInfoFactory,
    mut emit: impl FnMut(Op),
) {
    let info = factory.info(decoded);
    let writes = |access| {
        !matches!(
            access,
            OpAccess::None | OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
        )
    };
    if let Operand::Register(_) = second {
        emit(Op::Clobber(Operand::Other, second));
    }
    if matches!(first, Operand::Memory(..) | Operand::Element(..)) && writes(info.op0_access()) {
        emit(Op::Clobber(first, Operand::Other));
    }
    for used in info
        .used_registers()
        .iter()
        .filter(|it| writes(it.access()))
    {
        if let Some(written) = whole_register(used.register()).map(Operand::Register) {
            emit(Op::Clobber(written, written));
        }
    }
    emit(if decoded.rflags_modified() != 0 {
        Op::ClobberFlags
    } else {
        Op::Clobber(Operand::Other, Operand::Other)
    });
}

/// The constant of `and` or `or` on a part of a register, as one for the whole of it.
fn widened(decoded: &Decoded, mask: Operand) -> Operand {
    let (Operand::Constant(mask), true) = (mask, decoded.op0_register().is_gpr8()) else {
        return mask;
    };
    let shift = if is_high_byte(decoded.op0_register()) {
        8
    } else {
        0
    };
    let kept = if decoded.mnemonic() == Mnemonic::And {
        !(0xff << shift)
    } else {
        0
    };
    Operand::Constant((mask & 0xff) << shift | kept)
}

fn condition(decoded: &Decoded) -> Condition {
    match decoded.condition_code() {
        _ if decoded.is_loopcc() => Condition::Other,
        ConditionCode::e => Condition::Zero,
        ConditionCode::ne => Condition::NotZero,
        _ => Condition::Other,
    }
}

fn operand(decoded: &Decoded, index: u32, elf: &Elf<'_>) -> Operand {
    if index >= decoded.op_count() {
        return Operand::Other;
    }
    // A field that the linker has yet to fill in is four bytes of zero. A true zero takes fewer.
    let is_unlinked = |value: u64| elf.is_relocatable && value == 0;
    match decoded.op_kind(index) {
        OpKind::Register => register(decoded.op_register(index)),
        OpKind::Memory => {
            let offset = decoded.memory_displacement64();
            let is_of_symbol = is_unlinked(offset) && decoded.memory_displ_size() > 1;
            let base = whole_register(decoded.memory_base())
                .filter(|_| !is_of_symbol && !decoded.has_segment_prefix());
            match (base, decoded.memory_index()) {
                (None, _) => Operand::Other,
                (Some(base), Register::None) => Operand::Memory(base, offset as i64),
                (Some(base), _) => Operand::Element(base, offset as i64),
            }
        }
        kind => match decoded.try_immediate(index) {
            Ok(value) if is_unlinked(value) && kind == OpKind::Immediate32to64 => {
                if decoded.op0_kind() == OpKind::Register {
                    Operand::Address
                } else {
                    Operand::Other
                }
            }
            Ok(value) => Operand::Constant(value),
            Err(_) => Operand::Other,
        },
    }
}

fn is_high_byte(register: Register) -> bool {
    matches!(
        register,
        Register::AH | Register::BH | Register::CH | Register::DH
    )
}

/// A register's low part counts as all of it, since code reads a value in the width that it wrote.
fn register(register: Register) -> Operand {
    let whole = whole_register(register).filter(|_| !is_high_byte(register));
    whole.map_or(Operand::Other, Operand::Register)
}

fn whole_register(register: Register) -> Option<u8> {
    const DWARF_NUMBERS: [u8; 8] = [0, 2, 1, 3, 7, 6, 4, 5];
    let number = Some(register.full_register())
        .filter(|it| it.is_gpr64())?
        .number();
    Some(DWARF_NUMBERS.get(number).copied().unwrap_or(number as u8))
}
