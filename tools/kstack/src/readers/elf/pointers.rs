// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The addresses of code that a file's variables hold, as in a table of operations.

use std::collections::HashMap;

use object::elf;

use super::Elf;
use crate::model::arch::Arch;

/// A word of a variable that points into the file's code.
#[derive(Clone, Copy)]
pub(crate) struct StoredPointer {
    /// Where the word is.
    pub address: u64,
    /// Its distance from the start of the variable.
    pub offset: u64,
    /// The address after the variable.
    pub end: u64,
    pub target: u64,
}

impl Elf<'_> {
    /// In a module or an object, each address of code that refers to data, with that data's. They
    /// are sorted.
    pub fn references(&self) -> Vec<(u64, u64)> {
        let mut references = Vec::new();
        for section in self.code_sections() {
            references.extend(section.relocations().filter_map(|it| {
                // Such a distance counts from the end of its four bytes.
                let is_relative = self.arch == Arch::X86_64 && it.r_type == elf::R_X86_64_PC32;
                let addend = it.r_addend.wrapping_add(4 * i64::from(is_relative));
                let target = self.symbol_address(it).ok()?.wrapping_add_signed(addend);
                Some((section.address.wrapping_add(it.r_offset), target))
            }));
        }
        references.sort_unstable();
        references
    }

    /// The stored pointers of a 64-bit file, by their addresses.
    pub fn stored_pointers(&self) -> Vec<StoredPointer> {
        let (file, mut contents) = (self.symbol_file(), HashMap::new());
        let mut variables = Vec::from_iter(file.symbols.iter().filter_map(|symbol| {
            let section = file
                .section_of(symbol)
                .filter(|_| symbol.kind == elf::STT_OBJECT)?;
            Some((
                file.symbol_base(section).wrapping_add(symbol.value),
                symbol.size,
            ))
        }));
        variables.sort_unstable();
        let (mut pointers, mut read_to) = (Vec::new(), 0);
        for (start, size) in variables.into_iter().filter(|_| self.arch.word_size() == 8) {
            let holder = (self.sections.iter())
                .find(|it| it.address != 0 && !it.is_code() && it.addresses().contains(&start));
            // Overlapping variables would let a small file cause a great deal of work.
            let Some(section) = holder.filter(|_| start >= read_to) else {
                continue;
            };
            read_to = start.saturating_add(size);
            let bytes = (contents.entry(section.address))
                .or_insert_with(|| self.contents(section).unwrap_or_default());
            let bytes = bytes
                .get((start - section.address) as usize..)
                .unwrap_or_default();
            for (offset, word) in (0..size).step_by(8).zip(bytes.as_chunks().0) {
                let target = u64::from_le_bytes(*word);
                if !self.code(&(target..target.saturating_add(1))).is_empty() {
                    let address = start.wrapping_add(offset);
                    pointers.push(StoredPointer {
                        address,
                        offset,
                        end: read_to,
                        target,
                    });
                }
            }
        }
        pointers
    }
}
