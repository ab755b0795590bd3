// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reduces arm64 instructions to operations on values.

use std::ops::Range;

use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::{
    InstDecoder, Instruction as Decoded, Opcode, Operand as Field, SizeCode,
};

use super::op::{Condition, Convention, Instruction, Op, Operand};
use crate::readers::elf::Elf;

pub const CONVENTION: Convention = Convention {
    arguments: [0, 1, 2, 3, 4, 5],
    result: 0,
    stack_pointer: 31,
    preserved: 0xbffc_0000,
};

pub fn decode(elf: &Elf<'_>, part: &Range<u64>, out: &mut Vec<Instruction>) {
    let decoder = InstDecoder::default();
    for (address, bytes) in part
        .clone()
        .step_by(4)
        .zip(elf.code(part).as_chunks::<4>().0)
    {
        let mut emit = |op| out.push(Instruction::new(address, address.wrapping_add(4), op));
        match decoder.decode(&mut U8Reader::new(bytes)) {
            Ok(decoded) => ops(&decoded, address, elf, emit),
            // Every instruction has the register that it writes in its lowest bits.
            Err(_) => {
                emit(Op::Clobber(
                    Operand::Register(bytes[0] & 31),
                    Operand::Other,
                ));
                emit(Op::ClobberFlags);
            }
        }
    }
}

fn ops(decoded: &Decoded, address: u64, elf: &Elf<'_>, mut emit: impl FnMut(Op)) {
    use Opcode::*;
    let fields = decoded.operands;
    let [first, second, third, _] = fields.map(operand);
    // The zero register is a constant as a source, and nothing as a destination.
    let to = Some(first)
        .filter(|it| matches!(it, Operand::Register(_)))
        .unwrap_or(Operand::Other);
    let distance = fields.iter().find_map(|field| match field {
        Field::PCOffset(distance) => Some(*distance),
        _ => None,
    });
    let target = (elf.branches.target(address))
        .unwrap_or(address.wrapping_add_signed(distance.unwrap_or(0)));
    let is_wide = matches!(
        fields[0],
        Field::Register(SizeCode::X, _) | Field::RegisterOrSP(SizeCode::X, _)
    );
    let code = match fields[3] {
        Field::ConditionCode(code) => condition(code),
        _ => Condition::Other,
    };
    match (decoded.opcode, second, third) {
        (HINT | PACIASP | AUTIASP, ..) => emit(Op::Nop),
        (B, ..) => emit(Op::Jump(target)),
        (BL, ..) => emit(Op::Call(Operand::Other)),
        (BLR, ..) => emit(Op::Call(first)),
        (BR, ..) => emit(Op::JumpThrough(first)),
        (RET | RETAA | RETAB | ERET | BRK | UDF, ..) => emit(Op::Stop),
        (Bcc(code), ..) => emit(Op::Branch(condition(code), target)),
        // These leave the flags as they were, so what was known of those is gone afterwards.
        (CBZ | CBNZ | TBZ | TBNZ, ..) => {
            let mask = match second {
                Operand::Constant(bit) => Operand::Constant(1 << (bit % 64)),
                _ => first,
            };
            let is_zero = matches!(decoded.opcode, CBZ | TBZ);
            emit(Op::Test(first, mask));
            emit(Op::Branch(
                if is_zero {
                    Condition::Zero
                } else {
                    Condition::NotZero
                },
                target,
            ));
            emit(Op::ClobberFlags);
        }
        (MOVZ, ..) => emit(Op::Move(to, second)),
        (MOVN, Operand::Constant(value), _) => emit(Op::Move(to, Operand::Constant(!value))),
        (MOVK, Operand::Constant(bits @ 0x1_0000..), _) => {
            emit(Op::Or(to, to, Operand::Constant(bits)))
        }
        (ADRP | ADR, ..) => emit(Op::Move(to, Operand::Address)),
        (ORR, Operand::Constant(0), _) => emit(Op::Move(to, third)),
        (ORR, ..) => emit(Op::Or(to, second, third)),
        // A `bool` argument is masked before its use.
        (AND, _, Operand::Constant(1 | 0xff)) => emit(Op::Move(to, second)),
        (AND, ..) => emit(Op::And(to, second, third)),
        (ANDS, ..) => {
            emit(Op::Test(second, third));
            emit(Op::And(to, second, third));
        }
        (SUBS, _, Operand::Constant(0)) if to == Operand::Other => emit(Op::Test(second, second)),
        (ADD | SUB, Operand::Register(base), Operand::Constant(amount)) if is_wide => {
            let sign = if decoded.opcode == ADD { 1 } else { -1 };
            emit(Op::Offset(to, base, (amount as i64).wrapping_mul(sign)));
        }
        (CSEL, ..) => emit(Op::Select(to, code, second, third)),
        (CSINC, _, Operand::Constant(0)) => {
            emit(Op::Select(to, code, second, Operand::Constant(1)))
        }
        (LDR | LDUR | LDRB | LDRH | LDRSW | STR | STUR | STRB | STRH | LDP | STP, ..) => {
            transfer(decoded, if is_wide { 8 } else { 4 }, emit);
        }
        _ => {
            emit(Op::Clobber(Operand::Other, third));
            // Atomic operations and exclusive pairs load their second register too.
            if matches!(third, Operand::Memory(..)) && matches!(second, Operand::Register(_)) {
                emit(Op::Clobber(second, Operand::Other));
            }
            emit(Op::Clobber(to, second));
            emit(Op::ClobberFlags);
        }
    }
}

/// A load or a store of one or two registers of `width` bytes each.
fn transfer(decoded: &Decoded, width: i64, mut emit: impl FnMut(Op)) {
    use Opcode::*;
    let count = if matches!(decoded.opcode, LDP | STP) {
        2
    } else {
        1
    };
    let is_store = matches!(decoded.opcode, STR | STUR | STRB | STRH | STP);
    let (base, offset, moved) = match decoded.operands[count] {
        Field::RegPreIndex(base, offset, moves) => {
            (Some(base as u8), offset, if moves { offset } else { 0 })
        }
        Field::RegPostIndex(base, moved) => (Some(base as u8), 0, moved),
        _ => (None, 0, 0),
    };
    let mut order = Vec::from_iter(0..count);
    // A load that replaces its own base must come last.
    order.sort_by_key(|&at| Some(operand(decoded.operands[at])) == base.map(Operand::Register));
    for at in order {
        let register = operand(decoded.operands[at]);
        let offset = i64::from(offset) + at as i64 * width;
        let memory = base.map_or(Operand::Other, |base| Operand::Memory(base, offset));
        emit(if is_store {
            Op::Move(memory, register)
        } else {
            Op::Move(register, memory)
        });
    }
    if let Some(base) = base.filter(|_| moved != 0) {
        emit(Op::Offset(Operand::Register(base), base, moved.into()));
    }
}

fn condition(code: u8) -> Condition {
    match code {
        0 => Condition::Zero,
        1 => Condition::NotZero,
        _ => Condition::Other,
    }
}

fn operand(field: Field) -> Operand {
    match field {
        Field::Register(_, 31) | Field::RegShift(_, _, _, 31) => Operand::Constant(0),
        Field::Register(_, number)
        | Field::RegisterOrSP(_, number)
        | Field::RegShift(_, 0, _, number) => Operand::Register(number as u8 & 31),
        Field::Immediate(value) => Operand::Constant(value.into()),
        Field::Imm16(value) => Operand::Constant(value.into()),
        Field::Imm64(value) => Operand::Constant(value),
        Field::ImmShift(value, shift) => Operand::Constant(u64::from(value) << (shift % 64)),
        Field::RegPreIndex(base, offset, _) => Operand::Memory(base as u8 & 31, offset.into()),
        Field::RegPostIndex(base, _) => Operand::Memory(base as u8 & 31, 0),
        _ => Operand::Other,
    }
}
