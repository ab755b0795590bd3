// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What DWARF says about a binary: source lines, inlined functions and the locals of a frame.

mod entry;
mod locals;
mod members;
mod sections;
mod slots;
mod types;

use std::cell::OnceCell;

use anyhow::{Context, Result, ensure};

use crate::model::arch::Arch;
use crate::model::function::Function;
use crate::model::names;
use crate::model::source::{SourceFrame, SourceLine};
use entry::Units;
pub use locals::{Inlining, Local};
pub(crate) use members::{Load, Members};
pub(crate) use sections::DebugSections;

type Slice<'a> = gimli::EndianSlice<'a, gimli::RunTimeEndian>;

const DAMAGED: &str = "its debug information is damaged";

/// The most bytes that ftrace reserves at a function's start, which gcc 12 leaves out of its DWARF.
const MAX_PATCHED: usize = 32;

/// The debug information of one [`Binary`](crate::readers::binary::Binary).
pub struct DebugInfo<'a> {
    arch: Arch,
    source_root: &'a str,
    lines: addr2line::Context<Slice<'a>>,
    dwarf: gimli::Dwarf<Slice<'a>>,
    units: OnceCell<Units<'a>>,
}

impl<'a> DebugInfo<'a> {
    pub(crate) fn new(
        sections: &'a DebugSections,
        file: &'a [u8],
        arch: Arch,
        source_root: &'a str,
    ) -> Result<Self> {
        let dwarf = sections.dwarf(file);
        ensure!(
            dwarf.units().next().context(DAMAGED)?.is_some(),
            "it has no debug information; build it with CONFIG_DEBUG_INFO or -g, and do not strip it"
        );
        Ok(Self {
            arch,
            source_root,
            lines: addr2line::Context::from_dwarf(sections.dwarf(file)).context(DAMAGED)?,
            dwarf,
            units: OnceCell::new(),
        })
    }

    /// The functions that are running at `address`: the innermost inlined one first, the real one
    /// last. For a return address, subtract 1 to get the line of the call.
    pub fn source_frames(&self, address: u64) -> Result<Vec<SourceFrame>> {
        let mut found = self
            .lines
            .find_frames(address)
            .skip_all_loads()
            .context(DAMAGED)?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next().context(DAMAGED)? {
            let name = frame
                .function
                .as_ref()
                .and_then(|name| name.raw_name().ok());
            frames.push(SourceFrame {
                function: name.map(|name| names::demangle(&name).into_owned()),
                source: frame
                    .location
                    .map_or_else(SourceLine::default, |at| SourceLine {
                        file: at.file.map(|file| self.relative_path(file)),
                        line: at.line,
                    }),
            });
        }
        Ok(frames)
    }

    /// The first address of `function` that the debug information describes.
    pub fn entry(&self, function: &Function) -> u64 {
        let is_described = |&address: &u64| {
            let frames = self.source_frames(address).unwrap_or_default();
            frames.iter().any(|frame| frame.function.is_some())
        };
        let mut start = function.parts[0].clone().take(MAX_PATCHED);
        start.find(is_described).unwrap_or(function.address())
    }

    /// The variables that lie in the frame of `function`, largest first.
    pub fn locals(&self, function: &Function) -> Result<Vec<Local>> {
        let undescribed = || {
            format!(
                "the debug information does not describe {}: it is assembly, or was built \
                 without -g or with CONFIG_DEBUG_INFO_SPLIT",
                function.name()
            )
        };
        let entry = self.entry(function);
        let unit = self.lines.find_dwarf_and_unit(entry).skip_all_loads();
        let offset = unit.with_context(undescribed)?.header.offset();
        let units = self.units.get_or_init(|| Units::new(&self.dwarf));
        let mut locals = locals::read(
            &self.dwarf,
            units,
            offset,
            entry,
            function.layout,
            self.arch,
        )
        .context(DAMAGED)?
        .with_context(undescribed)?;
        for local in &mut locals {
            let calls = local.inlined.iter_mut().map(|inlining| &mut inlining.call);
            for line in calls.chain([&mut local.source]) {
                line.file = line.file.as_deref().map(|file| self.relative_path(file));
            }
            let mut calls = local.inlined.iter().map(|inlining| &inlining.call);
            local.used_at = (local.source.library_path())
                .and_then(|_| calls.find(|call| call.library_path().is_none()).cloned());
        }
        Ok(locals)
    }

    /// `path` relative to the top of the source tree, if it is below that.
    fn relative_path(&self, path: &str) -> String {
        path.strip_prefix(self.source_root)
            .unwrap_or(path)
            .to_owned()
    }
}
