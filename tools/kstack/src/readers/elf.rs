// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! An ELF file as one address space.
//!
//! The sections of a module or an object have no addresses yet. They get some here, as a linker
//! would give them, so that nothing else needs to tell a relocatable file from a vmlinux.

mod arch;
mod fields;
mod marks;
mod parts;
mod pointers;
mod relocation;
pub(crate) mod symbols;
mod tables;

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use object::elf;
use object::read::StringTable;
use object::read::elf::Crel;

use crate::model::arch::Arch;
use crate::readers::compression::Compression;
use marks::Marks;
use tables::{ElfSymbol, Packed, RelocationList, Tables};

pub(crate) use arch::ensure_measurable;
pub(crate) use marks::Mapping;
pub(crate) use parts::{join_parts, part_at};
pub(crate) use pointers::StoredPointer;
pub(crate) use relocation::BranchRelocations;

/// Where a relocatable file's first section goes. Debug information uses 0 for "nowhere".
const FIRST_ADDRESS: u64 = 0x1_0000;
/// The most padding instructions between two functions.
const MAX_PADDING: usize = 128;

pub(crate) struct Section<'a> {
    pub name: &'a [u8],
    pub address: u64,
    /// The bytes in the file, which may be compressed and are not relocated.
    pub raw: &'a [u8],
    /// The size in memory. A file of debug information has none of the bytes.
    size: u64,
    flags: elf::SectionFlags,
    packed: Option<Packed<'a>>,
    /// The section's lists of relocations. A livepatch module has a second list, for the symbols
    /// that it takes from its target.
    relocations: Vec<RelocationList<'a>>,
}

impl Section<'_> {
    fn relocations(&self) -> impl Iterator<Item = Crel> {
        self.relocations.iter().flat_map(RelocationList::iter)
    }

    pub fn is_writable(&self) -> bool {
        self.flags.contains(elf::SHF_WRITE)
    }

    pub fn is_code(&self) -> bool {
        self.flags.contains(elf::SHF_EXECINSTR)
    }

    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

pub(crate) struct Elf<'a> {
    pub arch: Arch,
    pub is_relocatable: bool,
    pub branches: BranchRelocations,
    pub marks: Marks,
    data: &'a [u8],
    sections: Vec<Section<'a>>,
    /// The sections that hold code, by address.
    code_sections: Vec<usize>,
    feature_tests: Range<u64>,
    symbols: Vec<ElfSymbol>,
    names: StringTable<'a>,
    build_id: Option<&'a [u8]>,
    /// The debug file that was split from it.
    debug_file: Option<Box<Self>>,
}

/// The error for a file whose structure cannot be read.
fn damaged(cause: impl fmt::Display) -> anyhow::Error {
    anyhow!("the ELF file is truncated or damaged ({cause}); copy or build it again")
}

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        let arch = arch::architecture(data)?;
        let Tables {
            is_relocatable,
            mut sections,
            symbols,
            names,
            build_id,
        } = Tables::read(data)?;

        let mut next_address = FIRST_ADDRESS;
        for section in sections.iter_mut().filter(|_| is_relocatable) {
            section.address = 0;
            if section.flags.contains(elf::SHF_ALLOC) {
                section.address = next_address;
                // The gap keeps the end of one section from being the start of the next.
                next_address += (section.size.min(u32::MAX.into()) + 1).next_multiple_of(16);
            }
        }
        // Overlapping sections would let a small file cause a great deal of work.
        let total: usize = sections.iter().map(|section| section.raw.len()).sum();
        ensure!(total <= 2 * data.len(), damaged("its sections overlap"));

        let mut code_sections: Vec<usize> = (0..sections.len())
            .filter(|&index| sections[index].is_code() && !sections[index].raw.is_empty())
            .collect();
        code_sections.sort_by_key(|&index| sections[index].address);
        let mut elf = Self {
            arch,
            is_relocatable,
            branches: BranchRelocations::default(),
            marks: Marks::default(),
            data,
            sections,
            code_sections,
            feature_tests: 0..0,
            symbols,
            names,
            build_id,
            debug_file: None,
        };
        elf.feature_tests = elf
            .section(".altinstr_aux")
            .map_or(0..0, Section::addresses);
        elf.branches = BranchRelocations::read(&elf)?;
        elf.marks = Marks::read(&elf);
        Ok(elf)
    }

    pub fn is_big_endian(&self) -> bool {
        self.data[5] == elf::ELFDATA2MSB.0
    }

    pub fn dwarf_byte_order(&self) -> gimli::RunTimeEndian {
        if self.is_big_endian() {
            gimli::RunTimeEndian::Big
        } else {
            gimli::RunTimeEndian::Little
        }
    }

    /// Joins a binary with its `debug` file, of which [`Elf::has_code_of`] must be true.
    pub fn with_debug_file(mut self, debug: Self) -> Self {
        self.marks.add(&debug.marks);
        self.debug_file = Some(Box::new(debug));
        self
    }

    /// The file that has the DWARF sections: the debug file, or else this one.
    pub fn dwarf_file(&self) -> &Self {
        self.debug_file.as_deref().unwrap_or(self)
    }

    /// The file with the fuller symbol table.
    fn symbol_file(&self) -> &Self {
        let debug = self.debug_file.as_deref();
        debug.filter(|debug| debug.has_symbols()).unwrap_or(self)
    }

    pub fn section(&self, name: &str) -> Option<&Section<'a>> {
        let is_named = |section: &&Section<'_>| section.name == name.as_bytes();
        self.sections.iter().find(is_named)
    }

    pub fn code_sections(&self) -> impl Iterator<Item = &Section<'a>> {
        self.code_sections
            .iter()
            .map(|&index| &self.sections[index])
    }

    /// Whether the code has been left out, as in a file of debug information.
    pub fn lacks_code(&self) -> bool {
        let is_omitted = |section: &Section<'_>| section.is_code() && section.size > 0;
        self.code_sections.is_empty() && self.sections.iter().any(is_omitted)
    }

    /// Whether the code that the debug file `debug` describes lies at the same addresses here.
    pub fn has_code_of(&self, debug: &Elf<'_>) -> bool {
        let code = |elf: &Elf<'_>| {
            let sections = elf.sections.iter().filter(|it| it.is_code() && it.size > 0);
            Vec::from_iter(sections.map(Section::addresses))
        };
        code(self) == code(debug)
    }

    pub fn has_symbols(&self) -> bool {
        !self.symbols.is_empty() || self.debug_file.as_deref().is_some_and(Self::has_symbols)
    }

    /// A section's bytes, decompressed and relocated.
    pub fn contents(&self, section: &Section<'a>) -> Result<Cow<'a, [u8]>> {
        let mut contents = Cow::Borrowed(section.raw);
        if let Some(packed) = &section.packed {
            let compression = match packed.kind {
                elf::ELFCOMPRESS_ZLIB => Compression::Zlib,
                elf::ELFCOMPRESS_ZSTD => Compression::Zstd,
                other => bail!(damaged(format!("unknown compression {}", other.0))),
            };
            let unpacked = compression.unpack_exactly(packed.bytes, packed.size);
            contents =
                Cow::Owned(unpacked.with_context(|| {
                    format!("section {}", String::from_utf8_lossy(section.name))
                })?);
        }
        if !section.relocations.is_empty() {
            fields::relocate(self, section, contents.to_mut())?;
        }
        Ok(contents)
    }

    /// The code at `addresses`, or nothing if no one section holds it.
    pub fn code(&self, addresses: &Range<u64>) -> &'a [u8] {
        let starts_before = |&index: &usize| self.sections[index].address <= addresses.start;
        let count = self.code_sections.partition_point(starts_before);
        let bytes = self.code_sections[..count].last().and_then(|&index| {
            let section = &self.sections[index];
            let offset = |address: u64| usize::try_from(address - section.address).ok();
            section
                .raw
                .get(offset(addresses.start)?..offset(addresses.end)?)
        });
        bytes.unwrap_or_default()
    }

    /// What the value of a symbol in `section` counts from.
    pub fn symbol_base(&self, section: &Section<'_>) -> u64 {
        if self.is_relocatable {
            section.address
        } else {
            0
        }
    }

    /// The first address from `address` on that does not hold the padding between functions.
    pub fn after_padding(&self, address: u64) -> u64 {
        let nops: &[&[u8]] = match self.arch {
            Arch::X86_64 | Arch::I386 => &[&[0x90]],
            Arch::Arm64 => &[&[0x1f, 0x20, 0x03, 0xd5]],
            Arch::Arm => &[&[0, 0xf0, 0x20, 0xe3], &[0, 0xbf], &[0xaf, 0xf3, 0, 0x80]],
            Arch::Riscv64 => &[&[0x13, 0, 0, 0], &[0x01, 0]],
            _ => &[],
        };
        let after_nop = |&at: &u64| {
            let mut ends = nops
                .iter()
                .map(|nop| (nop, at.saturating_add(nop.len() as u64)));
            ends.find(|&(nop, end)| self.code(&(at..end)) == *nop)
                .map(|(_, end)| end)
        };
        let mut addresses = std::iter::successors(Some(address), after_nop).take(MAX_PADDING);
        addresses
            .find(|at| after_nop(at).is_none())
            .unwrap_or(address)
    }

    /// Whether the code at `addresses` starts with ftrace's call, or with the room for it.
    pub fn starts_with_hook(&self, addresses: &Range<u64>) -> bool {
        const ARM64_NOP: [u8; 4] = [0x1f, 0x20, 0x03, 0xd5];
        // A landing pad of four bytes may come first.
        let code = self.code(addresses);
        match (self.arch, code) {
            (Arch::X86_64, [0xf3, 0x0f, 0x1e, 0xfa, rest @ ..] | rest) => {
                matches!(rest, [0xe8, ..] | [0x0f, 0x1f, 0x44, 0, 0, ..])
            }
            (Arch::Arm64, _) => code.get(4..8) == Some(&ARM64_NOP),
            _ => false,
        }
    }

    /// Whether `address` is in `.altinstr_aux`, whose CPU feature tests jump straight back.
    pub fn is_feature_test(&self, address: u64) -> bool {
        self.feature_tests.contains(&address)
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.build_id
    }

    fn symbol_name(&self, symbol: &ElfSymbol) -> Result<&'a [u8]> {
        (self.names.get(symbol.name)).map_err(|()| damaged("a symbol's name is missing"))
    }

    fn section_of(&self, symbol: &ElfSymbol) -> Option<&Section<'a>> {
        self.sections.get(symbol.section?)
    }

    /// Where `bytes`, a slice of the file, lies in it.
    pub fn file_range(&self, bytes: &'a [u8]) -> Range<usize> {
        if bytes.is_empty() {
            return 0..0;
        }
        let start = bytes.as_ptr().addr() - self.data.as_ptr().addr();
        start..start + bytes.len()
    }
}
