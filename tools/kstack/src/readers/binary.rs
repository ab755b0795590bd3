// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! One analysed ELF file: its functions, their frames and their calls.

mod files;
mod index;
mod listed;
mod unnamed;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;

use crate::model::arch::Arch;
use crate::model::frame::{Address, Frame};
use crate::model::function::{Binding, Call, Function, Layout};
use crate::model::names;
use crate::readers::content::Bytes;
use crate::readers::debug_info::{DebugInfo, DebugSections};
use crate::readers::elf::symbols::ElfFunction;
use crate::readers::elf::{Elf, symbols};
use crate::readers::layout::{Analyzer, DecodeBuffer};
use crate::readers::places;
use files::Files;
pub(crate) use files::has_build_id;
use index::AddressIndex;

/// How much of a binary is analysed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Only the frames, which is quicker. [`Function::calls`] stays empty.
    Frames,
    /// The frames and the calls.
    Calls,
}

/// A vmlinux, a module or an object.
pub struct Binary {
    path: PathBuf,
    name: Arc<str>,
    arch: Arch,
    is_relocatable: bool,
    build_id: Option<String>,
    functions: Vec<Function>,
    files: Files,
    debug_sections: OnceLock<DebugSections>,
    /// The top of the kernel's source tree, which is cut from paths. Empty if it is not known.
    source_root: String,
}

impl Binary {
    /// Analyses the ELF file or the boot image in `bytes`, which was read from `path`, together with
    /// the files that were split from it.
    pub(crate) fn analyse(path: &Path, bytes: Bytes, detail: Detail) -> Result<Self> {
        let files = Files::gather(path, bytes)?;
        let elf = files.elf()?;
        ensure!(
            detail == Detail::Frames || elf.arch.is_decoded(),
            "kstack does not decode {} code, so it cannot know its calls or what fills its frames; \
             only `frames`, `check` and `delta` read it",
            elf.arch
        );
        let functions = || match &files.symbol_list {
            Some(list) => listed::functions(&elf, list),
            None => Ok((symbols::functions(&elf)?, Vec::new())),
        };
        let ((elf_functions, analyzer), debug) = rayon::join(
            || (functions(), Analyzer::new(&elf)),
            || {
                // Frames do not need debug information, so an error in it is reported only by
                // `debug_info()`.
                let sections = read_debug_sections(&files).ok()?;
                let sources = sections.source_files(files.dwarf());
                Some((sections, sources))
            },
        );
        let ((mut elf_functions, entries), mut analyzer) = (elf_functions?, analyzer?);
        analyzer.study_callees(&elf_functions)?;
        unnamed::add(&elf, &analyzer, &entries, &mut elf_functions)?;
        let index = AddressIndex::new(&elf_functions);

        let analysed: Vec<(Layout, Vec<Call>)> = (elf_functions.par_iter())
            .map_init(DecodeBuffer::default, |buffer, elf_function| {
                if detail == Detail::Frames {
                    return (analyzer.layout(&elf_function.parts, buffer), Vec::new());
                }
                let (layout, exits) = analyzer.function(&elf_function.parts, buffer);
                let calls = exits.iter().filter_map(|exit| index.call(&elf, exit));
                (layout, calls.collect())
            })
            .collect();
        let (sections, sources) = debug.unzip();
        let has_hook =
            |it: &ElfFunction| detail == Detail::Calls && elf.starts_with_hook(&it.parts[0]);
        // A file without any hook is either Rust code, or not built as a kernel is.
        let is_rust = |it: &ElfFunction| it.symbols[0].name.starts_with("_R");
        let shows_hooks = elf_functions.iter().any(|it| has_hook(it) || is_rust(it));
        let functions = (elf_functions.into_iter().zip(analysed))
            .map(|(elf_function, (layout, calls))| Function {
                is_traceable: has_hook(&elf_function) || !shows_hooks,
                file: (sources.as_ref())
                    .and_then(|sources| sources.of(&elf_function.parts[0]))
                    .or(elf_function.file)
                    .filter(|file| !file.is_empty()),
                symbols: elf_function.symbols,
                parts: elf_function.parts,
                value: elf_function.value,
                layout,
                calls,
            })
            .collect();

        Ok(Self {
            path: path.to_owned(),
            name: places::plain_name(path).into(),
            arch: elf.arch,
            is_relocatable: elf.is_relocatable,
            build_id: elf.build_id().map(files::hex),
            functions,
            source_root: sources.map(|sources| sources.root).unwrap_or_default(),
            debug_sections: sections.map_or_else(OnceLock::new, OnceLock::from),
            files,
        })
    }

    /// The file that it was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file's name without a suffix for compression or `.debug`: `vmlinux`, `ext4.ko`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The name that the kernel shows in brackets, if the file is a module.
    pub fn module_name(&self) -> Option<String> {
        let elf = Elf::parse(&self.files.code).ok()?;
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

    /// How much its files tell, so that the fuller of two copies can be chosen.
    pub(crate) fn fullness(&self) -> (bool, usize) {
        (self.files.symbol_list.is_none(), self.files.dwarf().len())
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
                    let sections = read_debug_sections(&self.files)?;
                    self.debug_sections.get_or_init(|| sections)
                }
            };
            DebugInfo::new(sections, self.files.dwarf(), self.arch, &self.source_root)
        };
        open().with_context(|| self.path.display().to_string())
    }

    /// Its code and data, joined with its debug file.
    pub(crate) fn elf(&self) -> Result<Elf<'_>> {
        self.files.elf()
    }

    /// The index of the function whose entry is at `address`.
    pub(crate) fn function_at(&self, address: u64) -> Option<usize> {
        (self
            .functions
            .binary_search_by_key(&address, Function::address))
        .ok()
    }

    /// For each function and address, the bytes of its frame before the instruction there runs.
    pub(crate) fn depths_at(&self, instructions: &[(&Function, u64)]) -> Result<Vec<Option<u64>>> {
        let elf = self.files.elf()?;
        let analyzer = Analyzer::new(&elf)?;
        let depth =
            |&(function, address): &(&Function, u64)| analyzer.depth_at(&function.parts, address);
        Ok(instructions.iter().map(depth).collect())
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
        Frame {
            symbol: (name != function.symbol()).then(|| function.symbol().to_owned()),
            function: name,
            size: layout.size,
            kind: layout.kind,
            obstacle: layout.obstacle,
            fixed: (layout.fixed < layout.size).then_some(layout.fixed),
            evidence: layout.evidence,
            aliases: (function.entry_symbols().skip(1))
                .map(|alias| names::demangle(&alias.name).into_owned())
                .collect(),
            global: function.symbols[0].binding != Binding::Local,
            file: function.file.clone(),
            line: None,
            binary: Some(self.name.clone()),
            arch: Some(self.arch),
            address: Some(Address(function.value)),
        }
    }
}

fn read_debug_sections(files: &Files) -> Result<DebugSections> {
    if let Some(problem) = &files.debug_problem {
        bail!("{problem}");
    } else if files.symbol_list.is_some() && files.debug.is_none() {
        bail!(
            "it has no debug information; for source lines and variables, install the kernel's \
             debug package or give its vmlinux"
        );
    }
    let shared = files.shared_debug.as_deref().map(Elf::parse).transpose()?;
    DebugSections::read(&Elf::parse(files.dwarf())?, shared.as_ref())
}
