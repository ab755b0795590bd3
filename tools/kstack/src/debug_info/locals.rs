// SPDX-License-Identifier: GPL-2.0

//! Finds the variables that lie in a function's frame.

use std::cmp::Reverse;
use std::collections::HashSet;

use gimli::constants as dw;
use gimli::{AttributeValue, Dwarf, Expression, Operation, Register, UnitSectionOffset};
use serde::Serialize;

use super::entry::{Entry, Units};
use super::{Reader, SourceLine, types};
use crate::binary::{Function, Layout};
use crate::elf::Arch;
use crate::frame::{Kind, MAX_SIZE};
use crate::names;

/// How many levels of inlining are reported for one variable.
const MAX_INLININGS: usize = 64;
const REGISTER_SIZE: u64 = 8;

/// One inlined call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Inlining {
    /// The function that was inlined.
    pub function: String,
    /// Where it was called.
    #[serde(flatten)]
    pub call: SourceLine,
}

/// A variable or a parameter that lies in a frame.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Local {
    /// Its name.
    pub name: String,
    /// Its type.
    #[serde(rename = "type")]
    pub type_name: String,
    /// Its bytes in the frame. `None` for an array of variable length.
    pub size: Option<u64>,
    /// How far below the frame's top it starts, if that is fixed. Variables can share a place.
    pub depth: Option<u64>,
    /// Where it is declared.
    #[serde(flatten)]
    pub source: SourceLine,
    /// The inlined calls that brought it here, the function that declares it first.
    pub inlined: Vec<Inlining>,
}

impl Local {
    /// The bytes that `locals` take together, counting shared places once.
    pub fn total_size(locals: &[Self]) -> u64 {
        let mut placed: Vec<(u64, u64)> = Vec::new();
        let mut total = 0;
        for local in locals {
            match (local.depth, local.size.unwrap_or(0)) {
                (Some(depth), size) => placed.push((depth.saturating_sub(size), depth)),
                (None, size) => total += size,
            }
        }
        placed.sort_unstable();
        let mut counted_to = 0;
        for (start, end) in placed {
            total += end.saturating_sub(start.max(counted_to));
            counted_to = counted_to.max(end);
        }
        total
    }
}

/// The locals of `function`, or `None` if the unit at `offset` does not describe it.
pub(super) fn read<'a>(
    dwarf: &Dwarf<Reader<'a>>,
    units: &Units<'a>,
    offset: UnitSectionOffset,
    function: &Function,
    arch: Arch,
) -> gimli::Result<Option<Vec<Local>>> {
    let Some(unit) = units.containing(dwarf, offset) else {
        return Ok(None);
    };
    let mut cursor = unit.entries();
    let subprogram = loop {
        let Some(die) = cursor.next_dfs()? else {
            return Ok(None);
        };
        if die.tag() == dw::DW_TAG_subprogram {
            let mut ranges = unit.die_ranges(die)?;
            let mut ranges = std::iter::from_fn(|| ranges.next().ok()?);
            if ranges.any(|range| (range.begin..range.end).contains(&function.address())) {
                break die.clone();
            }
        }
    };
    let mut frame = FrameBases {
        arch,
        layout: function.layout,
        encoding: unit.encoding(),
        base: None,
    };
    frame.base = (subprogram.attr_value(dw::DW_AT_frame_base))
        .and_then(|value| frame.frame_base(value.exprloc_value()?));

    let mut locals = Vec::new();
    let mut seen = HashSet::new();
    // The enclosing inlined calls and nested functions, each with its depth in the tree.
    let mut scopes: Vec<(isize, Option<Inlining>)> = Vec::new();
    while let Some(die) = cursor
        .next_dfs()?
        .filter(|die| die.depth() > subprogram.depth())
    {
        scopes.truncate(scopes.partition_point(|(depth, _)| *depth < die.depth()));
        if matches!(scopes.last(), Some((_, None))) {
            continue;
        }
        let entry = Entry {
            units,
            unit,
            die: die.clone(),
        };
        match die.tag() {
            // A nested function has a frame of its own.
            dw::DW_TAG_subprogram => scopes.push((die.depth(), None)),
            dw::DW_TAG_inlined_subroutine => scopes.push((die.depth(), Some(inlining(&entry)))),
            dw::DW_TAG_variable | dw::DW_TAG_formal_parameter => {
                let Some((depth, size)) = frame.place(&entry)? else {
                    continue;
                };
                let name = entry.name().unwrap_or_else(|| "(unnamed)".to_owned());
                let source = entry.source_line(dw::DW_AT_decl_file, dw::DW_AT_decl_line);
                // A function that is inlined many times often gets one place for all its copies,
                // and a spilled value has another name in each function that it is passed to.
                let is_spill = size.is_some_and(|size| size <= REGISTER_SIZE)
                    && !matches!(
                        die.attr_value(dw::DW_AT_location),
                        Some(AttributeValue::Exprloc(_))
                    );
                let identity = (!is_spill).then(|| (name.clone(), source.line));
                if depth.is_none() || seen.insert((identity, depth, size)) {
                    let calls = scopes.iter().rev().take(MAX_INLININGS);
                    locals.push(Local {
                        name,
                        type_name: types::name(&entry),
                        size,
                        depth,
                        source,
                        inlined: calls.filter_map(|(_, call)| call.clone()).collect(),
                    });
                }
            }
            _ => {}
        }
    }
    locals.sort_by_key(|local| Reverse(local.size.unwrap_or(u64::MAX)));
    Ok(Some(locals))
}

fn inlining(entry: &Entry<'_, '_>) -> Inlining {
    let linked = entry.string(dw::DW_AT_linkage_name);
    let demangled = linked.map(|name| names::demangle(&name).into_owned());
    Inlining {
        function: demangled.or_else(|| entry.name()).unwrap_or_default(),
        call: entry.source_line(dw::DW_AT_call_file, dw::DW_AT_call_line),
    }
}

/// Where a variable starts and how many bytes it has, as far as those are known.
type Place = (Option<u64>, Option<u64>);

/// Turns DWARF's locations, which count from registers, into depths.
struct FrameBases {
    arch: Arch,
    layout: Layout,
    encoding: gimli::Encoding,
    /// The depth of the function's DWARF frame base.
    base: Option<u64>,
}

impl FrameBases {
    fn register_depth(&self, register: Register) -> Option<u64> {
        if register == self.arch.dwarf_stack_pointer() {
            Some(self.layout.fixed)
        } else if register == self.arch.dwarf_frame_pointer() {
            self.layout.frame_pointer
        } else {
            None
        }
    }

    fn frame_base(&self, expression: Expression<Reader<'_>>) -> Option<u64> {
        match expression.operations(self.encoding).next().ok()?? {
            Operation::CallFrameCFA => Some(0),
            Operation::Register { register } => self.register_depth(register),
            _ => None,
        }
    }

    /// The largest part of `variable` that is ever in the frame.
    fn place(&self, variable: &Entry<'_, '_>) -> gimli::Result<Option<Place>> {
        let size = || types::size(variable).filter(|&size| size <= MAX_SIZE);
        // Such an array is found through a pointer, which may be anywhere or nowhere.
        if self.layout.kind == Kind::Unbounded && types::is_variable_length(variable) {
            return Ok(Some((None, None)));
        }
        let mut places = Vec::new();
        match variable.die.attr_value(dw::DW_AT_location) {
            None => return Ok(None),
            Some(AttributeValue::Exprloc(expression)) => {
                places.extend(self.evaluate(expression, true, size));
            }
            Some(list) => {
                if let Some(mut entries) = variable.unit.attr_locations(list)? {
                    while let Some(entry) = entries.next()? {
                        places.extend(self.evaluate(entry.data, false, size));
                    }
                }
            }
        }
        let place = places.into_iter().max_by_key(|&(_, size)| size);
        Ok(place.filter(|&(_, size)| size != Some(0)))
    }

    /// The part of a variable that `expression` puts in the frame. `is_permanent` says that the
    /// expression holds for the variable's whole life.
    fn evaluate(
        &self,
        expression: Expression<Reader<'_>>,
        is_permanent: bool,
        whole_size: impl Fn() -> Option<u64>,
    ) -> Option<Place> {
        let mut operations = expression.operations(self.encoding);
        let mut pieces: Option<Place> = None;
        // Once an address in the frame has been computed: its depth, if that is known.
        let mut address: Option<Option<i64>> = None;
        let mut is_first = true;
        let from = |base: Option<u64>, offset: i64| base.map(|b| (b as i64).saturating_sub(offset));
        while let Some(operation) = operations.next().ok()? {
            address = match operation {
                Operation::FrameOffset { offset } if is_first => Some(from(self.base, offset)),
                Operation::RegisterOffset {
                    register, offset, ..
                } if is_first => {
                    // Realigned and instrumented frames are addressed through other registers.
                    let base = self.register_depth(register);
                    (base.is_some() || is_permanent).then(|| from(base, offset))
                }
                Operation::PlusConstant { value } => {
                    address.map(|depth| depth.map(|d| d.saturating_sub_unsigned(value)))
                }
                Operation::Piece { size_in_bits, .. } => {
                    if let Some((depth, size)) = self.in_frame(address, Some(size_in_bits / 8)) {
                        let (first, sum) = pieces.unwrap_or((depth, Some(0)));
                        pieces = Some((first.max(depth), sum.zip(size).map(|(a, b)| a + b)));
                    }
                    (address, is_first) = (None, true);
                    continue;
                }
                // The frame holds the variable's address, which KASAN does for every array.
                Operation::Deref { .. } if is_permanent && address.is_some() => Some(None),
                _ => None,
            };
            is_first = false;
        }
        pieces.or_else(|| self.in_frame(address, address.and_then(|_| whole_size())))
    }

    /// Leaves out what lies in the caller's frame: arguments on the stack, and a result's place.
    fn in_frame(&self, address: Option<Option<i64>>, size: Option<u64>) -> Option<Place> {
        match address? {
            Some(depth) if depth > 0 => Some((Some(depth as u64), size)),
            None if size.is_some_and(|size| size <= self.layout.size) => Some((None, size)),
            _ => None,
        }
    }
}
