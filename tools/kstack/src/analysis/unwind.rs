// SPDX-License-Identifier: GPL-2.0

//! Stack depths from a binary's unwind tables: ORC, or DWARF call frame information.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian,
    UnwindContext, UnwindSection,
};

use crate::elf::{Arch, Elf};
use crate::frame::Evidence;

const ORC_ENTRY_SIZE: usize = 6;
/// The bits of an ORC entry's last word that hold its base register and its type.
const ORC_RULE: u16 = 0x070f;

/// What a table says from `address` to the next row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    address: u64,
    rule: Rule,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rule {
    /// No code runs here, or the table does not cover it.
    Absent,
    /// The frame is found in some other way, usually through the frame pointer.
    Other,
    Depth(i32),
}

impl Row {
    fn depth(&self) -> Option<i64> {
        match self.rule {
            Rule::Depth(depth) => Some(depth.into()),
            Rule::Absent | Rule::Other => None,
        }
    }
}

/// The rows of a whole binary, in order.
pub struct UnwindTable {
    rows: Vec<Row>,
    evidence: Evidence,
}

impl UnwindTable {
    /// Reads the best table that `elf` has, which may be none.
    pub fn read(elf: &Elf<'_>) -> Result<Self> {
        let mut rows = orc_rows(elf).context("its ORC table is damaged")?;
        let mut evidence = Evidence::Orc;
        if rows.is_empty() {
            evidence = Evidence::Dwarf;
            dwarf_rows(elf, &mut rows)?;
        }
        // Where one function's end meets the next one's start, the row with a depth sorts last.
        rows.sort();
        Ok(Self { rows, evidence })
    }

    /// The rows that cover each of a function's `parts`.
    pub fn rows(&self, parts: &[Range<u64>]) -> Rows<'_> {
        let covering = |part: &Range<u64>| {
            let first = self.rows.partition_point(|row| row.address <= part.start);
            let rest = &self.rows[first.saturating_sub(1)..];
            let count = rest.iter().take_while(|row| row.address < part.end).count();
            (part.clone(), &rest[..count])
        };
        Rows {
            parts: parts.iter().map(covering).collect(),
            evidence: self.evidence,
        }
    }
}

/// The rows of one function.
pub struct Rows<'a> {
    parts: Vec<(Range<u64>, &'a [Row])>,
    pub evidence: Evidence,
}

impl Rows<'_> {
    pub fn cursor(&self) -> Cursor<'_> {
        Cursor {
            rows: self,
            span: 0..0,
            depth: None,
        }
    }

    pub fn deepest(&self) -> Option<i64> {
        let rows = self.parts.iter().flat_map(|(_, rows)| *rows);
        rows.filter_map(Row::depth).max()
    }

    /// If ORC follows the stack pointer through the whole function: the greatest depth, and the
    /// address where it is first reached.
    pub fn orc_peak(&self) -> Option<(i64, u64)> {
        let [(part, rows @ [first, ..])] = &self.parts[..] else {
            return None;
        };
        let is_followed = first.depth().is_some() && rows.iter().all(|r| r.rule != Rule::Other);
        let deepest = self
            .deepest()
            .filter(|_| is_followed && self.evidence == Evidence::Orc)?;
        let peak = rows.iter().find(|row| row.depth() == Some(deepest))?;
        Some((deepest, peak.address.max(part.start)))
    }
}

/// Looks up addresses, and quickly when they share a row with the one before.
pub struct Cursor<'a> {
    rows: &'a Rows<'a>,
    span: Range<u64>,
    depth: Option<i64>,
}

impl Cursor<'_> {
    pub fn depth(&mut self, address: u64) -> Option<i64> {
        if !self.span.contains(&address) {
            let (part, rows) =
                (self.rows.parts.iter()).find(|(part, _)| part.contains(&address))?;
            let next = rows.partition_point(|row| row.address <= address);
            self.span = address..rows.get(next).map_or(part.end, |row| row.address);
            self.depth = rows[..next].last().and_then(Row::depth);
        }
        self.depth
    }

    /// The table's depth, if it differs from `walked` and can be trusted over it.
    ///
    /// objtool derives ORC from every instruction, whereas DWARF tables may leave out epilogues
    /// and inline assembly. ORC keeps only 16 bits.
    pub fn exact_depth(&mut self, address: u64, walked: i64) -> Option<i64> {
        if self.rows.evidence != Evidence::Orc {
            return None;
        }
        self.depth(address)
            .filter(|&depth| depth as i16 != walked as i16)
    }
}

fn orc_rows(elf: &Elf<'_>) -> Result<Vec<Row>> {
    let (Some(addresses), Some(entries)) =
        (elf.section(".orc_unwind_ip"), elf.section(".orc_unwind"))
    else {
        return Ok(Vec::new());
    };
    let (offsets, entries) = (elf.contents(addresses)?, elf.contents(entries)?);
    let offsets = offsets.as_chunks::<4>().0;
    let entries = entries.as_chunks::<ORC_ENTRY_SIZE>().0;
    ensure!(
        elf.arch == Arch::X86_64 && offsets.len() == entries.len(),
        "{} addresses for {} entries",
        offsets.len(),
        entries.len()
    );
    let fields = |entry: &[u8; ORC_ENTRY_SIZE]| {
        let rule = u16::from_le_bytes([entry[4], entry[5]]) & ORC_RULE;
        (i16::from_le_bytes([entry[0], entry[1]]), rule)
    };

    // Kernel releases number the registers and the types differently. But every function starts
    // with a call frame eight bytes above the stack pointer, so the table shows how to spell that.
    let mut votes = [0_u32; ORC_RULE as usize + 1];
    for (_, rule) in entries.iter().map(fields).filter(|(depth, _)| *depth == 8) {
        votes[usize::from(rule)] += 1;
    }
    let Some(on_stack_pointer) = (0..=ORC_RULE)
        .filter(|&rule| votes[usize::from(rule)] > 0)
        .max_by_key(|&rule| votes[usize::from(rule)])
    else {
        return Ok(Vec::new());
    };

    let rows = offsets.iter().zip(entries).enumerate();
    let rows = rows.map(|(index, (offset, entry))| {
        let place = addresses.address.wrapping_add(4 * index as u64);
        let (depth, rule) = fields(entry);
        Row {
            address: place.wrapping_add_signed(i32::from_le_bytes(*offset).into()),
            rule: match (depth, rule) {
                (8.., _) if rule == on_stack_pointer => Rule::Depth(depth.into()),
                (0, 0) => Rule::Absent,
                _ => Rule::Other,
            },
        }
    });
    Ok(rows.collect())
}

fn dwarf_rows(elf: &Elf<'_>, rows: &mut Vec<Row>) -> Result<()> {
    if let Some(section) = elf.section(".debug_frame") {
        let contents = elf.contents(section)?;
        let mut table = DebugFrame::new(&contents, LittleEndian);
        table.set_address_size(8);
        table.set_vendor(vendor(elf.arch));
        append_rows(&table, &BaseAddresses::default(), elf.arch, rows);
    }
    if let Some(section) = elf.section(".eh_frame") {
        let contents = elf.contents(section)?;
        let mut table = EhFrame::new(&contents, LittleEndian);
        table.set_address_size(8);
        table.set_vendor(vendor(elf.arch));
        let bases = BaseAddresses::default().set_eh_frame(section.address);
        append_rows(&table, &bases, elf.arch, rows);
    }
    Ok(())
}

fn vendor(arch: Arch) -> gimli::Vendor {
    match arch {
        Arch::X86_64 => gimli::Vendor::Default,
        Arch::Arm64 => gimli::Vendor::AArch64,
    }
}

/// Entries that cannot be read are left out, since the instructions tell the same.
fn append_rows<'a, S: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    table: &S,
    bases: &BaseAddresses,
    arch: Arch,
    rows: &mut Vec<Row>,
) {
    let mut context = Box::new(UnwindContext::new());
    let mut entries = table.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else {
            continue;
        };
        let Ok(function) = partial.parse(S::cie_from_offset) else {
            continue;
        };
        // Linkers move the entries of discarded functions to address 0.
        if function.initial_address() == 0 {
            continue;
        }
        let Ok(mut program) = function.rows(table, bases, &mut context) else {
            continue;
        };
        while let Ok(Some(row)) = program.next_row() {
            let rule = match *row.cfa() {
                CfaRule::RegisterAndOffset { register, offset }
                    if register == arch.dwarf_stack_pointer() =>
                {
                    i32::try_from(offset).map_or(Rule::Other, Rule::Depth)
                }
                _ => Rule::Other,
            };
            let address = row.start_address();
            if address < row.end_address() {
                rows.push(Row { address, rule });
            }
        }
        rows.push(Row {
            address: function.end_address(),
            rule: Rule::Absent,
        });
    }
}
