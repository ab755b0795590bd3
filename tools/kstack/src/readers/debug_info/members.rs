// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Which member of which structure a call's pointer was loaded from, and which members hold each
//! stored pointer. A member is named `structure.member`, so that it is the same in every file.

use gimli::constants as dw;
use gimli::{AttributeValue, Expression, Operation, UnitSectionOffset};
use rayon::prelude::*;

use super::entry::{Entry, Units};
use super::{DebugInfo, Slice, types};
use crate::readers::elf::StoredPointer;

/// How deep types may nest. A damaged file may have a cycle.
const MAX_NESTING: usize = 32;

/// A load of a structure's member.
#[derive(Clone, Debug)]
pub(crate) struct Load {
    /// Where the structure's address is in a register: addresses of code with DWARF's numbers.
    pub base: Vec<(u64, u16)>,
    pub offset: i64,
}

/// The members that were found, each with the index of what it was sought for.
#[derive(Default)]
pub(crate) struct Members {
    pub of_calls: Vec<(usize, String)>,
    pub of_stored: Vec<(usize, String)>,
}

/// An address of code at which a register holds the base of one of a call's loads.
struct Question {
    address: u64,
    register: u16,
    call: usize,
    load: usize,
}

struct Search<'s> {
    calls: &'s [&'s [Load]],
    /// By address.
    questions: Vec<Question>,
    /// By address.
    stored: &'s [StoredPointer],
}

impl DebugInfo<'_> {
    /// Reads all of the debug information once. Each of `calls` is the loads that gave its pointer.
    pub(crate) fn members(&self, calls: &[&[Load]], stored: &[StoredPointer]) -> Members {
        let mut questions = Vec::new();
        for (call, loads) in calls.iter().enumerate() {
            for (load, Load { base, .. }) in loads.iter().enumerate() {
                questions.extend((base.iter()).map(|&(address, register)| Question {
                    address,
                    register,
                    call,
                    load,
                }));
            }
        }
        questions.sort_by_key(|question| question.address);
        let search = Search {
            calls,
            questions,
            stored,
        };
        let (dwarf, mut headers) = (&self.dwarf, self.dwarf.units());
        let offsets = Vec::from_iter(std::iter::from_fn(|| Some(headers.next().ok()??.offset())));
        // A chunk's units stay parsed until its end, so its size bounds the memory.
        let found = offsets.par_chunks(64).map(|offsets| {
            let (units, mut found) = (Units::new(dwarf), Members::default());
            for &offset in offsets {
                search.unit(dwarf, &units, offset, &mut found);
            }
            found
        });
        found.reduce(Members::default, |mut all, mut more| {
            all.of_calls.append(&mut more.of_calls);
            all.of_stored.append(&mut more.of_stored);
            all
        })
    }
}

impl Search<'_> {
    fn unit<'a>(
        &self,
        dwarf: &gimli::Dwarf<Slice<'a>>,
        units: &Units<'a>,
        offset: UnitSectionOffset,
        found: &mut Members,
    ) -> Option<()> {
        let unit = units.containing(dwarf, offset)?;
        let mut entries = unit.entries_raw(None).ok()?;
        // The depth and the offset of each scope around the present entry.
        let mut scopes = Vec::new();
        while !entries.is_empty() {
            let (depth, offset) = (entries.next_depth(), entries.next_offset());
            let Some(abbreviation) = entries.read_abbreviation().ok()? else {
                continue;
            };
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            while scopes.pop_if(|&mut (outer, _)| outer >= depth).is_some() {}
            let has = |name| abbreviation.attributes().iter().any(|it| it.name() == name);
            if has(dw::DW_AT_low_pc) || has(dw::DW_AT_ranges) {
                scopes.push((depth, offset));
            }
            if !matches!(
                abbreviation.tag(),
                dw::DW_TAG_variable | dw::DW_TAG_formal_parameter
            ) || !has(dw::DW_AT_location)
            {
                continue;
            }
            let die = unit.entry(offset).ok()?;
            let variable = Entry { units, unit, die };
            let scope = scopes.last().map(|&(_, offset)| offset);
            self.variable(&variable, scope, found);
        }
        Some(())
    }

    fn variable(
        &self,
        variable: &Entry<'_, '_>,
        scope: Option<gimli::UnitOffset>,
        found: &mut Members,
    ) -> Option<()> {
        let unit = variable.unit;
        let only_operation = |expression: Expression<_>| {
            let mut operations = expression.operations(unit.encoding());
            let first = operations.next().ok()??;
            operations.next().ok()?.is_none().then_some(first)
        };
        let location = variable.die.attr_value(dw::DW_AT_location)?;
        let AttributeValue::Exprloc(expression) = location else {
            let mut entries = unit.attr_locations(location).ok()??;
            while let Some(entry) = entries.next().ok()? {
                if let Some(Operation::Register { register }) = only_operation(entry.data) {
                    self.answer(variable, entry.range, register.0, found);
                }
            }
            return Some(());
        };
        match only_operation(expression)? {
            Operation::Register { register } => {
                let mut ranges = unit.die_ranges(&unit.entry(scope?).ok()?).ok()?;
                while let Some(range) = ranges.next().ok()? {
                    self.answer(variable, range, register.0, found);
                }
                Some(())
            }
            Operation::Address { address } => self.table(variable, address, found),
            Operation::AddressIndex { index } => {
                self.table(variable, unit.address(index).ok()?, found)
            }
            _ => None,
        }
    }

    /// Answers the questions about `register` in `range`, where it holds `variable`.
    fn answer(
        &self,
        variable: &Entry<'_, '_>,
        range: gimli::Range,
        register: u16,
        found: &mut Members,
    ) {
        let first = self
            .questions
            .partition_point(|it| it.address < range.begin);
        let asked = self.questions[first..]
            .iter()
            .take_while(|it| it.address < range.end);
        for question in asked.filter(|it| it.register == register) {
            let member = loaded_member(variable, &self.calls[question.call][..=question.load]);
            found
                .of_calls
                .extend(member.map(|member| (question.call, member)));
        }
    }

    /// Names the members of the stored pointers that lie in `variable`, which starts at `address`.
    fn table(&self, variable: &Entry<'_, '_>, address: u64, found: &mut Members) -> Option<()> {
        let first = self.stored.partition_point(|it| it.address < address);
        let is_own = |it: &&StoredPointer| it.address.wrapping_sub(it.offset) == address;
        for (index, pointer) in (first..).zip(self.stored[first..].iter().take_while(is_own)) {
            let member = member_at(variable.type_entry()?, pointer.offset);
            found
                .of_stored
                .extend(member.map(|(name, _)| (index, name)));
        }
        Some(())
    }
}

/// The member that the first of `loads` reads, if `variable` is the base of the last. It must point to a
/// function, which rules out most variables that only share their register with the base.
fn loaded_member(variable: &Entry<'_, '_>, loads: &[Load]) -> Option<String> {
    let (mut name, mut pointer) = (None, variable.type_entry()?);
    for load in loads.iter().rev() {
        let (member, inner) = member_at(pointee(pointer)?, load.offset.try_into().ok()?)?;
        (name, pointer) = (Some(member), inner);
    }
    name.filter(|_| pointee(pointer).is_some_and(|it| it.tag() == dw::DW_TAG_subroutine_type))
}

/// A type without its qualifiers and aliases, and the last alias's name.
fn plain<'u, 'a>(mut entry: Entry<'u, 'a>) -> Option<(Entry<'u, 'a>, Option<String>)> {
    let mut alias = None;
    for _ in 0..MAX_NESTING {
        match entry.tag() {
            dw::DW_TAG_typedef => alias = entry.name(),
            dw::DW_TAG_const_type | dw::DW_TAG_volatile_type | dw::DW_TAG_restrict_type => {}
            _ => return Some((entry, alias)),
        }
        entry = entry.type_entry()?;
    }
    None
}

fn pointee<'u, 'a>(pointer: Entry<'u, 'a>) -> Option<Entry<'u, 'a>> {
    let (pointer, _) = plain(pointer).filter(|(it, _)| it.tag() == dw::DW_TAG_pointer_type)?;
    let target = pointer.type_entry()?;
    // An alias is the only name that some structures have.
    let (inner, _) = plain(target.clone())?;
    Some(if inner.tag() == dw::DW_TAG_subroutine_type {
        inner
    } else {
        target
    })
}

/// The name and the type of the innermost member that starts `offset` bytes into a value of a type.
fn member_at<'u, 'a>(mut outer: Entry<'u, 'a>, mut offset: u64) -> Option<(String, Entry<'u, 'a>)> {
    let (mut structure, mut member) = (None, None);
    for _ in 0..MAX_NESTING {
        let (entry, alias) = plain(outer)?;
        let holder = match entry.tag() {
            dw::DW_TAG_array_type => {
                offset = offset.checked_rem(types::size(&entry)?)?;
                entry
            }
            dw::DW_TAG_structure_type | dw::DW_TAG_union_type => {
                let start =
                    |it: &Entry<'_, '_>| it.number(dw::DW_AT_data_member_location).unwrap_or(0);
                let mut members = entry.children();
                members.retain(|it| it.tag() == dw::DW_TAG_member && start(it) <= offset);
                let last = members.iter().map(start).max()?;
                // Of a union's members the first stands for all. A marker takes no bytes.
                members.retain(|it| start(it) == last && types::size(it) != Some(0));
                let found = members.into_iter().next()?;
                offset -= last;
                (structure, member) = (entry.name().or(alias).or(structure), found.name());
                found
            }
            _ => return (offset == 0).then_some((format!("{}.{}", structure?, member?), entry)),
        };
        outer = holder.type_entry()?;
    }
    None
}
