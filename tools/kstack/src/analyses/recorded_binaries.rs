// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The binaries that a recording was made on, and what they add to its rows.

mod backtraces;
pub mod installed;
mod sizes;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use crate::model::function::Call;
use crate::model::names::Pattern;
use crate::model::notify::Notify;
use crate::model::recording::{
    Chain, DEFAULT_STACK_SIZE, FunctionEntry, Location, OwnCode, Recording, Row, Run, Variable,
};
use crate::model::source::SourceFrame;
use crate::readers::binary::Binary;
use crate::readers::debug_info::DebugInfo;
use crate::readers::program::{Definition, FunctionId, Program};

/// How many of a frame's variables a row lists.
const MAX_LOCALS: usize = 3;
/// The least size of a listed variable.
const MIN_LOCAL_SIZE: u64 = 16;

/// Binaries, with the runs that each is known or seen to belong to.
pub struct RecordedBinaries {
    pub program: Program,
    /// For each binary, its module's name. The vmlinux has none.
    modules: Vec<Option<String>>,
    /// How each binary matches each run.
    matches: Vec<Vec<BuildMatch>>,
    /// For each binary, whether it is a module of the user's own.
    is_own: Vec<bool>,
    notify: Notify,
}

/// Whether a binary is the one that a run was made on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum BuildMatch {
    /// The build ids are equal.
    SameBuildId,
    /// There is no build id to compare, and the rows do not contradict the binary.
    Plausible,
    /// The build ids differ, or most rows are not where its calls return to.
    OtherBuild,
    /// The run did not use it.
    Unused,
}

impl RecordedBinaries {
    /// Matches the binaries of `program` with the runs of `recording`, and refuses one that is from
    /// another build. Sizes in `recording` that the binaries contradict are corrected.
    pub fn new(program: Program, recording: &mut Recording, notify: Notify) -> Result<Self> {
        let modules = program.binaries().iter().map(Binary::module_name).collect();
        let mut binaries = Self {
            program,
            modules,
            matches: Vec::new(),
            is_own: Vec::new(),
            notify,
        };
        for binary in 0..binaries.modules.len() {
            let runs = 0..recording.runs.len();
            let matches: Vec<BuildMatch> = runs
                .map(|run| binaries.build_match(binary, recording, run))
                .collect();
            binaries.check_matches(binary, &matches, recording)?;
            binaries.matches.push(matches);
        }
        binaries.correct_sizes(recording);
        let first = binaries.program.binaries().first();
        if first.is_some_and(|binary| binary.arch().word_size() == 4) {
            let has_kasan = binaries.program.mentions(&Pattern::new("__asan_*"));
            recording.assume_stack_size((DEFAULT_STACK_SIZE / 2) << u8::from(has_kasan));
        }
        Ok(binaries)
    }

    fn recorded_id<'a>(&self, binary: usize, run: &'a Run) -> Option<&'a str> {
        let kernel = run.kernel.as_ref()?;
        match &self.modules[binary] {
            Some(module) => kernel.modules.get(module).map(String::as_str),
            None => kernel.build_id.as_deref(),
        }
    }

    fn build_match(&self, binary: usize, recording: &Recording, run: usize) -> BuildMatch {
        let own_id = self.program.binaries()[binary].build_id();
        if let Some((own, recorded)) = own_id.zip(self.recorded_id(binary, &recording.runs[run])) {
            return if own == recorded {
                BuildMatch::SameBuildId
            } else {
                BuildMatch::OtherBuild
            };
        }
        // Without a build id, as in a pasted table, check that the rows lie just after calls.
        let is_own = |location: &Location| location.module == self.modules[binary];
        let chains = recording.all_chains().filter(|chain| chain.run == run);
        let backtraces = recording.backtraces.iter().filter(|it| it.run == run);
        let callers = (chains.clone().flat_map(|chain| &chain.rows[1..]))
            .map(|row| &row.location)
            .chain(
                backtraces
                    .clone()
                    .flat_map(|it| &it.frames[1..])
                    .map(|frame| &frame.location),
            );
        let callers: BTreeSet<&Location> = callers
            .filter(|at| is_own(at) && at.offset.is_some())
            .collect();
        let returns = |at: &&&Location| {
            self.candidates(at, |b| b == binary)
                .any(|d| self.call_at(d, at).is_some())
        };
        let mut used = (chains
            .flat_map(|chain| &chain.rows)
            .map(|row| &row.location))
        .chain(
            backtraces
                .flat_map(|it| &it.frames)
                .map(|frame| &frame.location),
        )
        .chain(recording.functions.iter().map(|entry| &entry.location));
        if callers.iter().filter(returns).count() * 2 < callers.len() {
            BuildMatch::OtherBuild
        } else if used.any(is_own) {
            BuildMatch::Plausible
        } else {
            BuildMatch::Unused
        }
    }

    /// Fails if `binary` is an object, or contradicts some run and matches none.
    fn check_matches(
        &self,
        binary: usize,
        matches: &[BuildMatch],
        recording: &Recording,
    ) -> Result<()> {
        let file = &self.program.binaries()[binary];
        let path = file.path().display();
        ensure!(
            self.modules[binary].is_some() || !file.is_relocatable(),
            "{path}: it is an object file; give the linked vmlinux or module"
        );
        let Some(other) = matches
            .iter()
            .position(|&build_match| build_match == BuildMatch::OtherBuild)
        else {
            return Ok(());
        };
        if matches.contains(&BuildMatch::SameBuildId) || matches.contains(&BuildMatch::Plausible) {
            (self.notify)(format_args!(
                "{path} is used only for the runs that were made on it"
            ));
            return Ok(());
        }
        match file
            .build_id()
            .zip(self.recorded_id(binary, &recording.runs[other]))
        {
            Some((own, recorded)) => bail!(
                "{path} has build id {own}, but the recording was made on {recorded}; give the \
                 binary that was running"
            ),
            None => bail!(
                "{path} is from another build: its calls are not at the recorded offsets; give \
                 the binary that was running"
            ),
        }
    }

    /// The definitions of the symbol of `location` in the binaries that `accepts` takes.
    fn candidates<'a>(
        &'a self,
        location: &'a Location,
        accepts: impl Fn(usize) -> bool + 'a,
    ) -> impl Iterator<Item = Definition> + 'a {
        let all = location
            .symbol()
            .map_or(&[][..], |symbol| self.program.definitions(symbol));
        all.iter().copied().filter(move |definition| {
            let binary = definition.function.binary;
            self.modules[binary] == location.module && accepts(binary)
        })
    }

    /// The call that returns to `location`, which lies in the symbol of `definition`.
    pub fn call_at(&self, definition: Definition, location: &Location) -> Option<&Call> {
        let address = definition.address.wrapping_add(location.offset?);
        self.program
            .function(definition.function)
            .call_returning_to(address)
    }

    /// Whether no binary is from another build than any of the runs.
    pub fn is_one_build(&self) -> bool {
        !self
            .matches
            .iter()
            .flatten()
            .any(|&build_match| build_match == BuildMatch::OtherBuild)
    }

    /// The function that `location` of a run is in, unless several have its name.
    pub fn find(&self, run: usize, location: &Location) -> Option<Definition> {
        let matches = |binary: usize| {
            matches!(
                self.matches[binary][run],
                BuildMatch::SameBuildId | BuildMatch::Plausible
            )
        };
        let mut found: Vec<Definition> = self.candidates(location, matches).collect();
        if found.len() > 1 {
            found.retain(|&definition| self.call_at(definition, location).is_some());
        }
        found.pop().filter(|_| found.is_empty())
    }

    /// As [`Self::find`], in the first run that has the function.
    pub fn find_in_any_run(&self, location: &Location) -> Option<Definition> {
        (0..self.matches.first()?.len()).find_map(|run| self.find(run, location))
    }

    /// The function that `location` is in, and the index of its call that returns there.
    pub fn site(&self, location: &Location) -> Option<(FunctionId, usize)> {
        let definition = self.find_in_any_run(location)?;
        let call = self.call_at(definition, location)?;
        let mut calls = self.program.function(definition.function).calls.iter();
        Some((
            definition.function,
            calls.position(|it| std::ptr::eq(it, call))?,
        ))
    }

    /// The bytes that were in use when `function` was called. The depth of its `entry` is that of a
    /// row 0, which on x86 holds a return address.
    pub fn entry_depth(&self, function: FunctionId, entry: &FunctionEntry) -> u64 {
        (entry.depth).saturating_sub(self.program.binary(function).arch().return_address_size())
    }

    /// Takes the modules at or below `paths` for the user's own, and any that `own` has.
    pub fn set_own(&mut self, paths: &[PathBuf], own: &OwnCode) {
        let is_own = |(binary, module): (&Binary, &Option<String>)| {
            let whole = Location {
                module: module.clone(),
                ..Location::unknown()
            };
            module.is_some()
                && (paths.iter().any(|path| binary.path().starts_with(path)) || own.has(&whole))
        };
        self.is_own = self
            .program
            .binaries()
            .iter()
            .zip(&self.modules)
            .map(is_own)
            .collect();
    }

    pub fn is_own(&self, binary: usize) -> bool {
        self.is_own.get(binary) == Some(&true)
    }

    /// The index and the name of each module of the user's own.
    pub fn own_modules(&self) -> impl Iterator<Item = (usize, &String)> {
        let modules = self
            .modules
            .iter()
            .enumerate()
            .filter(|&(index, _)| self.is_own(index));
        modules.filter_map(|(index, name)| Some((index, name.as_ref()?)))
    }

    /// Adds source lines and variables to the rows of `chains`.
    pub fn annotate<'c>(&self, chains: impl IntoIterator<Item = &'c mut Chain>) -> Result<()> {
        let mut opened: HashMap<usize, Option<DebugInfo<'_>>> = HashMap::new();
        let mut missing = BTreeSet::new();
        let mut known: HashMap<(usize, u64), Row> = HashMap::new();
        for Chain { run, rows, .. } in chains {
            for (index, row) in rows.iter_mut().enumerate() {
                let Some(definition) = self.find(*run, &row.location) else {
                    missing.extend(
                        row.location
                            .module
                            .clone()
                            .filter(|name| !self.has(Some(name))),
                    );
                    continue;
                };
                let binary = definition.function.binary;
                let debug_info = opened.entry(binary).or_insert_with(|| {
                    let debug_info = self.program.binaries()[binary].debug_info();
                    debug_info
                        .map_err(|error| (self.notify)(format_args!("{error:#}")))
                        .ok()
                });
                // Row 0 stands for the entry of its function, whatever its offset.
                let address = match index {
                    0 => Some(definition.address),
                    _ => self.address(definition, row, self.matches[binary][*run]),
                };
                let (Some(debug_info), Some(address)) = (debug_info, address) else {
                    continue;
                };
                let function = self.program.function(definition.function);
                let is_entry = address == function.address();
                let address = if is_entry {
                    debug_info.entry(function)
                } else {
                    address
                };
                if let Some(same) = known
                    .get(&(binary, address))
                    .filter(|same| same.size == row.size)
                {
                    row.clone_from(&Row {
                        depth: row.depth,
                        ..same.clone()
                    });
                    continue;
                }
                row.source = debug_info.source_frames(address)?;
                if row.location.module.is_some() {
                    shorten_paths(&mut row.source);
                }
                row.locals = self.largest_locals(debug_info, definition, row.size);
                known.insert((binary, address), row.clone());
            }
        }
        if !missing.is_empty() {
            let names = Vec::from_iter(missing).join(", ");
            (self.notify)(format_args!(
                "add --module for the source lines of: {names}"
            ));
        }
        Ok(())
    }

    /// Whether that module, or for `None` the kernel, is among the binaries.
    pub fn has(&self, module: Option<&str>) -> bool {
        self.modules.iter().any(|own| own.as_deref() == module)
    }

    /// An address within the instruction that `row` stands for, if the binary can be trusted on it.
    fn address(&self, definition: Definition, row: &Row, build_match: BuildMatch) -> Option<u64> {
        let address = definition.address.wrapping_add(row.location.offset?);
        if self.call_at(definition, &row.location).is_some() {
            return Some(address - 1);
        }
        // No call returns there, so the function was interrupted. Trust that only with equal build
        // ids.
        let parts = &self.program.function(definition.function).parts;
        (build_match == BuildMatch::SameBuildId && parts.iter().any(|part| part.contains(&address)))
            .then_some(address)
    }

    fn largest_locals(
        &self,
        debug_info: &DebugInfo<'_>,
        at: Definition,
        frame: u64,
    ) -> Vec<Variable> {
        // Assembly has no variables. `frame` limits the sizes, because a function that has just
        // been entered has not allocated its variables yet.
        let locals = debug_info
            .locals(self.program.function(at.function))
            .unwrap_or_default();
        let sized = locals.into_iter().filter_map(|local| {
            let size = local
                .size
                .filter(|size| (MIN_LOCAL_SIZE..=frame).contains(size))?;
            Some(Variable {
                name: local.name,
                type_name: local.type_name,
                size,
            })
        });
        // A function that is inlined twice has its variables twice.
        let mut variables: Vec<Variable> = sized.collect();
        variables.dedup();
        variables.truncate(MAX_LOCALS);
        variables
    }
}

/// Cuts a module's build directory from its source paths, which would be too long for a table.
fn shorten_paths(frames: &mut [SourceFrame]) {
    let own = frames.last().and_then(|frame| frame.source.file.clone());
    let Some(directory) = own
        .as_ref()
        .map(Path::new)
        .filter(|path| path.is_absolute())
        .and_then(Path::parent)
    else {
        return;
    };
    for file in frames
        .iter_mut()
        .filter_map(|frame| frame.source.file.as_mut())
    {
        if let Ok(short) = Path::new(file).strip_prefix(directory) {
            *file = short.display().to_string();
        }
    }
}
