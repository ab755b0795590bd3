// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A kernel with its modules, and finding functions in them by name.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::model::function::{Binding, Call, Callee, Function};
use crate::model::names::{self, Pattern};
use crate::readers::binary::{Binary, Detail};
use crate::readers::input::Reader;

/// How many similar names an error offers.
const SUGGESTIONS: usize = 5;
/// The most typing errors between a name and one that is suggested for it.
const MAX_TYPOS: usize = 2;
/// The start of a symbol that the kernel looks up when it applies a livepatch.
const LIVEPATCH_SYMBOL: &str = ".klp.sym.";

/// One function of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId {
    /// An index into [`Program::binaries`].
    pub binary: usize,
    /// An index into that binary's [`Binary::functions`].
    pub function: usize,
}

/// What a symbol's name stands for.
#[derive(Clone, Copy, Debug)]
pub struct Definition {
    /// The function that the symbol is in. For `f.cold` that is `f`.
    pub function: FunctionId,
    /// The symbol's address. Add the offset of a `symbol+offset` to it.
    pub address: u64,
    /// Who may refer to it.
    pub binding: Binding,
}

/// Binaries that call each other: a vmlinux, modules, objects.
pub struct Program {
    binaries: Vec<Binary>,
    symbols: HashMap<String, Vec<Definition>>,
}

impl Program {
    /// Loads the binaries at `paths`, which may be files or build directories.
    ///
    /// A directory may hold code that cannot be measured. Use [`Program::load_with`] to learn of
    /// that.
    pub fn load(paths: &[impl AsRef<Path>]) -> Result<Self> {
        Self::load_with(&Reader::new(Detail::Calls), paths)
    }

    /// As [`Program::load`], through `reader`. The functions have calls only if that was made with
    /// [`Detail::Calls`].
    pub fn load_with(reader: &Reader, paths: &[impl AsRef<Path>]) -> Result<Self> {
        Self::new(reader.each(paths, |path, input| input.into_binary(path))?)
    }

    /// Joins `binaries`, which must be for one architecture.
    pub fn new(binaries: Vec<Binary>) -> Result<Self> {
        let mut symbols: HashMap<String, Vec<Definition>> = HashMap::new();
        for (binary_index, binary) in binaries.iter().enumerate() {
            ensure!(
                binary.arch() == binaries[0].arch(),
                "{} is for {} but {} is for {}; give binaries of one kernel",
                binaries[0].path().display(),
                binaries[0].arch(),
                binary.path().display(),
                binary.arch()
            );
            for (index, function) in binary.functions().iter().enumerate() {
                for symbol in &function.symbols {
                    symbols
                        .entry(symbol.name.clone())
                        .or_default()
                        .push(Definition {
                            function: FunctionId {
                                binary: binary_index,
                                function: index,
                            },
                            address: symbol.address,
                            binding: symbol.binding,
                        });
                }
            }
        }
        Ok(Self { binaries, symbols })
    }

    /// The binaries, in the order they were given.
    pub fn binaries(&self) -> &[Binary] {
        &self.binaries
    }

    /// The binary that holds a function.
    pub fn binary(&self, id: FunctionId) -> &Binary {
        &self.binaries[id.binary]
    }

    /// A function by its id.
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.binary(id).functions()[id.function]
    }

    /// Every function.
    pub fn function_ids(&self) -> impl Iterator<Item = FunctionId> {
        (self.binaries.iter().enumerate()).flat_map(|(binary, content)| {
            (0..content.functions().len()).map(move |function| FunctionId { binary, function })
        })
    }

    /// Every definition of exactly this symbol, as a stack trace spells it. Static functions can
    /// share a name; [`Function::call_returning_to`] tells which of them a row is in.
    pub fn definitions(&self, symbol: &str) -> &[Definition] {
        self.symbols.get(symbol).map_or(&[], Vec::as_slice)
    }

    /// The function that a reference to `symbol` from another file reaches.
    pub fn resolve(&self, symbol: &str) -> Option<FunctionId> {
        if let Some(target) = symbol.strip_prefix(LIVEPATCH_SYMBOL) {
            return self.resolve_for_livepatch(target);
        }
        let visible = self
            .definitions(symbol)
            .iter()
            .filter(|d| d.binding != Binding::Local);
        // A module's own global function is not the kernel's, even if it has the same name.
        let strength = |d: &&Definition| (!self.binary(d.function).is_relocatable(), d.binding);
        visible.rev().max_by_key(strength).map(|d| d.function)
    }

    /// The function that `call` in `caller` reaches, if it is known.
    pub(crate) fn callee(&self, caller: FunctionId, call: &Call) -> Option<FunctionId> {
        match &call.callee {
            &Callee::Function(function) => Some(FunctionId { function, ..caller }),
            Callee::Import(name) => self.resolve(name),
            Callee::Indirect | Callee::Unnamed(_) => None,
        }
    }

    /// Resolves `BINARY.NAME,POSITION`, which may be a static function. Positions count from 1 if
    /// the binary has the name more than once.
    fn resolve_for_livepatch(&self, target: &str) -> Option<FunctionId> {
        let (binary, rest) = target.split_once('.')?;
        let (name, position) = rest.rsplit_once(',')?;
        let module = Some(binary).filter(|&binary| binary != "vmlinux");
        let functions = self.definitions(name).iter().map(|d| d.function);
        (functions.filter(|&id| self.binary(id).module_name().as_deref() == module))
            .nth(position.parse::<usize>().ok()?.saturating_sub(1))
    }

    /// Whether `pattern` matches a function that is defined or called here.
    pub(crate) fn mentions(&self, pattern: &Pattern) -> bool {
        let mut calls = self.function_ids().flat_map(|id| &self.function(id).calls);
        self.symbols
            .keys()
            .any(|symbol| pattern.matches_symbol(symbol))
            || calls
                .any(|call| matches!(&call.callee, Callee::Import(s) if pattern.matches_symbol(s)))
    }

    /// The functions that a user means by `NAME` or `FILE:NAME`. Fails if there are none.
    ///
    /// The name is a symbol, a demangled name or its last components. Aliases count, and so do the
    /// clones that were made from the function.
    pub fn find(&self, query: &str) -> Result<Vec<FunctionId>> {
        // Compilers' warnings quote the name, and stack traces add an offset.
        let name = query.trim().trim_matches(['\'', '‘', '’']);
        let name = name.split_once("+0x").map_or(name, |(name, _)| name);
        let (file, name) = match name.split_once(':') {
            Some((file, rest)) if !rest.starts_with(':') => (Some(Pattern::new(file)), rest),
            _ => (None, name),
        };
        let in_file = |&id: &FunctionId| {
            let paths = [
                self.function(id).file.as_deref(),
                Some(self.binary(id).name()),
            ];
            (file.as_ref()).is_none_or(|file| paths.iter().flatten().any(|p| file.matches_path(p)))
        };

        // A compiler renames a function that it clones, or whose name another file also has.
        let is_copy = |symbol: &str| {
            (symbol.strip_prefix(name)).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let has_copy =
            |&id: &FunctionId| self.function(id).symbols.iter().any(|s| is_copy(&s.name));
        let mut found: Vec<FunctionId> = (self.function_ids().filter(has_copy))
            .filter(in_file)
            .collect();
        if !found.is_empty() {
            found.sort_by_key(|&id| self.function(id).symbol() != name);
            return Ok(found);
        }
        let matches_name = |candidate: &str| {
            (candidate.strip_suffix(name)).is_some_and(|r| r.is_empty() || r.ends_with("::"))
        };
        let mut similar = Vec::new();
        for id in self.function_ids() {
            for symbol in self.function(id).entry_symbols() {
                let full = names::demangle(&symbol.name);
                let path = names::plain_path(&full);
                if (matches_name(&full) || matches_name(&path)) && in_file(&id) {
                    found.push(id);
                } else if full.contains(name) || is_misspelt(name, &path) {
                    similar.push(full);
                }
            }
        }
        found.dedup();
        if found.is_empty() {
            similar.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
            similar.dedup();
            similar.truncate(SUGGESTIONS);
            let hint = if similar.is_empty() {
                "it may have been inlined, so try its caller".to_owned()
            } else {
                format!("similar names: {}", similar.join(", "))
            };
            bail!("no function is called `{query}`; {hint}");
        }
        Ok(found)
    }
}

fn is_misspelt(typed: &str, name: &str) -> bool {
    // A short name is within one or two typing errors of many others, so allow it fewer.
    let typos = MAX_TYPOS.min(typed.len() / 4);
    typed.len().abs_diff(name.len()) <= typos && strsim::osa_distance(typed, name) <= typos
}
