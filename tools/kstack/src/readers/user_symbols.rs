// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The functions and variables of a user-space program or library.

use std::cmp::Reverse;
use std::fs::File;
use std::ops::Range;
use std::path::Path;

use object::read::elf::{ElfFile64, Sym};
use object::{
    Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind,
};

use super::places;

struct Symbol {
    addresses: Range<u64>,
    /// Where its name starts in the table of strings.
    name: usize,
}

/// A copy of what names addresses in a file, so that the file can be closed.
#[derive(Default)]
pub struct UserSymbols {
    build_id: Option<String>,
    /// The part of the file that each segment has, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// By address.
    symbols: Vec<Symbol>,
    strings: Vec<u8>,
    /// Whether it has only the symbols that the file exports.
    is_stripped: bool,
}

impl UserSymbols {
    /// A file that is not 64-bit ELF has no symbols.
    pub fn read(file: File) -> Self {
        // The file is read and not mapped, because its owner may truncate it meanwhile.
        Self::parse(&ReadCache::new(file)).unwrap_or_default()
    }

    fn parse(data: &ReadCache<File>) -> Option<Self> {
        let elf = ElfFile64::<Endianness, _>::parse(data).ok()?;
        let is_stripped = elf.symbols().next().is_none();
        let (symbols, strings) = match is_stripped {
            true => (
                elf.dynamic_symbols(),
                elf.elf_dynamic_symbol_table().string_section(),
            ),
            false => (elf.symbols(), elf.elf_symbol_table().string_section()),
        };
        let strings = elf.section_by_index(strings).and_then(|it| it.data());
        let symbols = symbols.filter(|it| {
            matches!(it.kind(), SymbolKind::Text | SymbolKind::Data)
                && it.size() != 0
                && !it.is_undefined()
        });
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (offset..offset.saturating_add(size), segment.address())
        });
        let id = elf.build_id().ok().flatten();
        let mut this = Self {
            build_id: id.map(|id| id.iter().map(|byte| format!("{byte:02x}")).collect()),
            segments: segments.collect(),
            symbols: Vec::from_iter(symbols.map(|it| Symbol {
                addresses: it.address()..it.address().saturating_add(it.size()),
                name: it.elf_symbol().st_name(elf.endian()) as usize,
            })),
            strings: strings.unwrap_or_default().to_vec(),
            is_stripped,
        };
        // Of the names for one address, the last is used: the one with the fewest underscores.
        let underscores = |at: usize| {
            this.strings
                .iter()
                .skip(at)
                .take_while(|&&it| it == b'_')
                .count()
        };
        (this.symbols).sort_by_cached_key(|it| (it.addresses.start, Reverse(underscores(it.name))));
        Some(this)
    }

    /// Takes the symbols of a stripped file at `path` from a debug file with the same build id.
    pub fn add_debug_file(&mut self, path: &Path) {
        let Some(id) = self.build_id.as_deref().filter(|_| self.is_stripped) else {
            return;
        };
        let candidates = places::debug_files(path, Some(id), None).into_iter();
        let found = (candidates.filter(|path| path.is_file()))
            .filter_map(|path| Some(Self::read(File::open(path).ok()?)))
            .find(|debug| debug.build_id == self.build_id && !debug.is_stripped);
        if let Some(debug) = found {
            (self.symbols, self.strings, self.is_stripped) = (debug.symbols, debug.strings, false);
        }
    }

    pub fn build_id(&self) -> Option<&str> {
        self.build_id.as_deref()
    }

    /// The address at which the file wants the byte at `offset`.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let (part, address) = self.segments.iter().find(|it| it.0.contains(&offset))?;
        address.checked_add(offset - part.start)
    }

    /// The name and the start of the symbol that holds `address`.
    pub fn find(&self, address: u64) -> Option<(&str, u64)> {
        let after = (self.symbols).partition_point(|it| it.addresses.start <= address);
        let symbol = self.symbols[..after]
            .last()
            .filter(|it| it.addresses.contains(&address))?;
        let name = self
            .strings
            .get(symbol.name..)?
            .split(|&byte| byte == 0)
            .next()?;
        Some((str::from_utf8(name).ok()?, symbol.addresses.start))
    }
}
