// SPDX-License-Identifier: GPL-2.0

//! One analysed ELF file: its functions, their frames and their calls.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use crate::analysis::{Analyzer, Exit, Scratch};
use crate::debug_info::{DebugInfo, DebugSections};
use crate::elf::symbols::{self, Definition};
use crate::elf::{Arch, Elf};
use crate::frame::{Address, Frame};
use crate::input::{self, Bytes};
use crate::names;

pub use crate::analysis::Layout;
pub use crate::elf::symbols::{Binding, Symbol};

/// The kernel patches calls to these away, and a jump to the first is a return.
const PATCHED_OUT: [&str; 4] = ["__x86_return_thunk", "__fentry__", "mcount", "_mcount"];
/// A call to a function with such a name is a call through a pointer.
const RETPOLINES: [&str; 2] = ["__x86_indirect_", "__llvm_retpoline_"];

/// How much of a binary is analysed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Only the frames, which is quicker. [`Function::calls`] stays empty.
    Frames,
    /// The frames and the calls.
    Calls,
}

/// What a call goes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Callee {
    /// A function of the same binary, by its index.
    Function(usize),
    /// A symbol that another binary must define.
    Import(Box<str>),
    /// Whatever a pointer holds.
    Indirect,
    /// An address that no symbol covers.
    Unnamed(u64),
}

/// A call or a tail call.
#[derive(Clone, Debug)]
pub struct Call {
    /// The address after the instruction.
    pub return_address: u64,
    /// The caller's bytes on the stack during the call: the Size of its row in a stack trace. For a
    /// realigned frame it is the most that the row can show.
    pub depth: u64,
    /// What is called.
    pub callee: Callee,
    /// The callee takes the caller's place.
    pub is_tail: bool,
    /// The callee runs on an interrupt stack.
    pub switches_stack: bool,
}

/// A function with its cold parts.
#[derive(Debug)]
pub struct Function {
    /// Its own symbol first, then aliases, cold parts and inner labels.
    pub symbols: Vec<Symbol>,
    /// Its code, the entry's part first. A relocatable file's addresses are kstack's own.
    pub parts: Vec<Range<u64>>,
    /// The source file that was compiled to make it.
    pub file: Option<Arc<str>>,
    /// Its frame.
    pub layout: Layout,
    /// Its calls, in the order of the code.
    pub calls: Vec<Call>,
    value: u64,
}

impl Function {
    /// The name that the linker knows.
    pub fn symbol(&self) -> &str {
        &self.symbols[0].name
    }

    /// The demangled name.
    pub fn name(&self) -> String {
        names::demangle(self.symbol()).into_owned()
    }

    /// The address of its entry.
    pub fn address(&self) -> u64 {
        self.parts[0].start
    }

    /// The call that returns to `address`, as a row of a stack trace does.
    pub fn call_returning_to(&self, address: u64) -> Option<&Call> {
        (self.calls.iter()).find(|call| call.return_address == address && !call.is_tail)
    }
}

/// A vmlinux, a module or an object.
pub struct Binary {
    path: PathBuf,
    name: String,
    arch: Arch,
    is_relocatable: bool,
    build_id: Option<String>,
    functions: Vec<Function>,
    bytes: Bytes,
    debug_sections: OnceLock<DebugSections>,
    /// The top of the kernel's source tree, which paths are given from. Empty if it is not known.
    source_root: String,
}

impl Binary {
    /// Analyses the ELF file in `bytes`, which was read from `path`.
    pub(crate) fn analyse(path: &Path, bytes: Bytes, detail: Detail) -> Result<Self> {
        let elf = Elf::parse(&bytes)?;
        let ((definitions, analyzer), debug) = rayon::join(
            || (symbols::functions(&elf), Analyzer::new(&elf)),
            || {
                // Frames do not depend on debug information, so its faults are left to its users.
                let sections = DebugSections::read(&elf).ok()?;
                let files = sections.source_files(&bytes);
                Some((sections, files))
            },
        );
        let (definitions, analyzer) = (definitions?, analyzer?);
        let index = AddressIndex::new(&definitions);
        if symbols::lacks_local_symbols(&elf) {
            index.ensure_complete(&elf, &analyzer)?;
        }

        let analysed: Vec<(Layout, Vec<Call>)> = (definitions.par_iter())
            .map_init(Scratch::default, |scratch, definition| {
                if detail == Detail::Frames {
                    return (analyzer.layout(&definition.parts, scratch), Vec::new());
                }
                let (layout, exits) = analyzer.function(&definition.parts, scratch);
                let calls = exits.iter().filter_map(|exit| index.call(&elf, exit));
                (layout, calls.collect())
            })
            .collect();
        let (sections, files) = debug.unzip();
        let functions = (definitions.into_iter().zip(analysed))
            .map(|(definition, (layout, calls))| Function {
                file: (files.as_ref())
                    .and_then(|files| files.at(definition.parts[0].start))
                    .or(definition.file)
                    .filter(|file| !file.is_empty()),
                symbols: definition.symbols,
                parts: definition.parts,
                value: definition.value,
                layout,
                calls,
            })
            .collect();

        let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect();
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self {
            path: path.to_owned(),
            name: input::without_compression_suffix(&file_name).to_owned(),
            arch: elf.arch,
            is_relocatable: elf.is_relocatable,
            build_id: elf.build_id().map(hex),
            functions,
            source_root: files.map(|files| files.root).unwrap_or_default(),
            debug_sections: sections.map_or_else(OnceLock::new, OnceLock::from),
            bytes,
        })
    }

    /// The file that it was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's name without a compression suffix: `vmlinux`, `ext4.ko`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name that the kernel shows in brackets, if the file is a module.
    pub fn module_name(&self) -> Option<String> {
        let elf = Elf::parse(&self.bytes).ok()?;
        let mut fields = elf.section(".modinfo")?.raw.split(|&byte| byte == 0);
        let name = fields.find_map(|field| field.strip_prefix(b"name="))?;
        (self.is_relocatable).then(|| String::from_utf8_lossy(name).into_owned())
    }

    /// The machine that it is for.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Whether it is a module or an object, rather than a linked kernel.
    pub fn is_relocatable(&self) -> bool {
        self.is_relocatable
    }

    /// The GNU build id, in lower-case hexadecimal.
    pub fn build_id(&self) -> Option<&str> {
        self.build_id.as_deref()
    }

    /// Its functions, by address.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// Opens its DWARF. Keep the result for many look-ups, since it caches what it has parsed.
    pub fn debug_info(&self) -> Result<DebugInfo<'_>> {
        let open = || {
            let sections = match self.debug_sections.get() {
                Some(sections) => sections,
                None => {
                    let sections = DebugSections::read(&Elf::parse(&self.bytes)?)?;
                    self.debug_sections.get_or_init(|| sections)
                }
            };
            DebugInfo::new(sections, &self.bytes, self.arch, &self.source_root)
        };
        open().with_context(|| self.path.display().to_string())
    }

    /// A number for each function that stays the same when its object is linked into a module.
    pub(crate) fn fingerprints(&self) -> Vec<u64> {
        let fingerprint = |function: &Function| {
            let mut hasher = DefaultHasher::new();
            let length = function.parts[0].end - function.parts[0].start;
            // Without debug information, only a static function's file is still known afterwards.
            let is_static = function.symbols[0].binding == Binding::Local;
            let file = function.file.as_ref().filter(|_| is_static);
            (function.symbol(), file, length, function.layout.size).hash(&mut hasher);
            hasher.finish()
        };
        self.functions.iter().map(fingerprint).collect()
    }

    /// The frame of `function`, which must be one of this binary's.
    pub fn frame(&self, function: &Function) -> Frame {
        let name = function.name();
        let layout = &function.layout;
        let at_entry = || {
            function
                .symbols
                .iter()
                .filter(|s| s.address == function.address())
        };
        Frame {
            symbol: (name != function.symbol()).then(|| function.symbol().to_owned()),
            function: name,
            size: layout.size,
            kind: layout.kind,
            fixed: (layout.fixed < layout.size).then_some(layout.fixed),
            evidence: layout.evidence,
            aliases: (at_entry().skip(1))
                .map(|alias| names::demangle(&alias.name).into_owned())
                .collect(),
            global: function.symbols[0].binding != Binding::Local,
            file: function.file.as_deref().map(str::to_owned),
            line: None,
            binary: Some(self.name.clone()),
            arch: Some(self.arch),
            address: Some(Address(function.value)),
        }
    }
}

/// Finds the function that holds an address.
struct AddressIndex<'a> {
    definitions: &'a [Definition],
    parts: Vec<(Range<u64>, usize)>,
}

impl<'a> AddressIndex<'a> {
    fn new(definitions: &'a [Definition]) -> Self {
        let mut parts: Vec<_> = (definitions.iter().enumerate())
            .flat_map(|(index, function)| function.parts.iter().map(move |p| (p.clone(), index)))
            .collect();
        parts.sort_by_key(|(part, _)| part.start);
        Self { definitions, parts }
    }

    fn function_at(&self, address: u64) -> Option<usize> {
        let count = self
            .parts
            .partition_point(|(part, _)| part.start <= address);
        let (part, index) = self.parts[..count].last()?;
        part.contains(&address).then_some(*index)
    }

    /// Names the target of `exit`. Returns `None` if it is no call in the running kernel.
    fn call(&self, elf: &Elf<'_>, exit: &Exit) -> Option<Call> {
        let callee = exit.target.map_or(Callee::Indirect, |address| {
            match (self.function_at(address), elf.import_at(address)) {
                (Some(index), _) => Callee::Function(index),
                (None, Some(name)) => Callee::Import(String::from_utf8_lossy(name).into()),
                (None, None) => Callee::Unnamed(address),
            }
        });
        let name: &str = match &callee {
            Callee::Function(index) => &self.definitions[*index].symbols[0].name,
            Callee::Import(name) => name,
            Callee::Indirect | Callee::Unnamed(_) => "",
        };
        if PATCHED_OUT.contains(&name) {
            return None;
        }
        let is_retpoline = RETPOLINES.iter().any(|prefix| name.starts_with(prefix));
        Some(Call {
            return_address: exit.return_address,
            depth: exit.depth,
            callee: if is_retpoline {
                Callee::Indirect
            } else {
                callee
            },
            is_tail: exit.is_jump,
            switches_stack: exit.switches_stack,
        })
    }

    /// Fails if `.text` has code outside every function, which a list of frames would miss.
    fn ensure_complete(&self, elf: &Elf<'_>, analyzer: &Analyzer<'_>) -> Result<()> {
        for section in elf.code_sections().filter(|s| s.name.starts_with(b".text")) {
            let Range {
                start: mut covered,
                end,
            } = section.addresses();
            let first = self.parts.partition_point(|(part, _)| part.start < covered);
            let parts = self.parts[first..].iter().map(|(part, _)| part.clone());
            for part in parts
                .take_while(|part| part.start < end)
                .chain(Some(end..end))
            {
                // The 16 bytes before a function may hold its type hash.
                let gap = covered..part.start.saturating_sub(16);
                if !gap.is_empty() && analyzer.has_function(gap) {
                    bail!(
                        "it is stripped: its static functions have no symbols; use the unstripped \
                         file, or strip it with --strip-debug only"
                    );
                }
                covered = covered.max(part.end);
            }
        }
        Ok(())
    }
}
