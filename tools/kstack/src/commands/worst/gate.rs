// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Judges static chains by a limit and by an earlier build.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::output::NamedChain;
use super::{Args, Build};
use crate::analyses::graph::ReasonKind;
use crate::commands::options::parse_bytes;
use crate::model::frame::{JSON_FORMAT, Obstacle};
use crate::model::function::Callee;
use crate::model::names;
use crate::output::terminal;
use crate::readers::content::Content;
use crate::readers::program::FunctionId;

/// How many of the chains that fail are named.
const MAX_NAMED: usize = 20;

#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Gate {
    /// Exit with 1 if a chain is deeper than BYTES
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    limit: Option<u64>,

    /// Exit with 1 if a chain is deeper than in this earlier build, or in its `kstack worst --top 0
    /// --format json`
    #[arg(long, value_name = "PATH")]
    baseline: Option<PathBuf>,

    /// How much a chain may grow over the baseline
    #[arg(long, value_name = "BYTES", default_value_t = 0, value_parser = parse_bytes, requires = "baseline")]
    max_growth: u64,
}

/// The deepest chain below each name.
pub struct Baseline(HashMap<String, u64>);

impl Baseline {
    fn new(chains: impl Iterator<Item = (String, u64)>) -> Self {
        let mut deepest = HashMap::new();
        for (function, total) in chains {
            let known = deepest
                .entry(names::original(&function).into_owned())
                .or_default();
            *known = total.max(*known);
        }
        Self(deepest)
    }

    fn from_json(text: &str, args: &Args) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stored {
            format: u32,
            count: usize,
            /// The first release had only these.
            all_paths: Option<bool>,
            chains: Vec<StoredChain>,
        }
        #[derive(Deserialize)]
        struct StoredChain {
            function: String,
            total: u64,
        }
        let stored: Stored = serde_json::from_str(text)
            .context("it is neither a build nor the output of `kstack worst --format json`")?;
        ensure!(
            stored.format <= JSON_FORMAT,
            "it has a later format; use a newer kstack"
        );
        ensure!(
            stored.chains.len() >= stored.count,
            "it lacks some chains; make it with --top 0"
        );
        ensure!(
            stored.all_paths.unwrap_or(true) == args.all_paths,
            "give --all-paths for both the baseline and this check, or for neither"
        );
        Ok(Self::new(
            stored.chains.into_iter().map(|it| (it.function, it.total)),
        ))
    }
}

impl Gate {
    pub fn read_baseline(&self, args: &Args) -> Result<Option<Baseline>> {
        let read = |path: &Path| {
            if !path.is_dir()
                && let Content::Text(text) = Content::read(path)?
            {
                return Baseline::from_json(&text, args);
            }
            let program = args.load(path)?;
            let graph = args.analyse(&program, path)?.graph;
            // A function can become an entry point, so all count.
            let chains = program
                .function_ids()
                .map(|id| (program.function(id).name(), graph.depth(id)));
            Ok(Baseline::new(chains))
        };
        let baseline = self.baseline.as_deref();
        (baseline.map(|path| read(path).with_context(|| format!("--baseline {}", path.display()))))
            .transpose()
    }

    /// Returns whether a chain is too deep or has grown too much, and prints which.
    pub(super) fn fails(&self, build: &Build<'_>, baseline: Option<&Baseline>) -> Result<bool> {
        if self.limit.is_none() && baseline.is_none() {
            return Ok(false);
        }
        let name = |id: FunctionId| build.program.function(id).name();
        let old = |id| baseline?.0.get(&*names::original(&name(id))).copied();
        // A new entry point has grown if it is deeper than every old one.
        let deepest_old = baseline.and_then(|it| it.0.values().copied().max());
        let fault = |&id: &FunctionId| {
            let total = build.graph.depth(id);
            let over = self.limit.filter(|&limit| total > limit);
            let grown = old(id)
                .or(deepest_old)
                .filter(|old| total.saturating_sub(*old) > self.max_growth);
            let over = over.map(|limit| format!("has {total} bytes, over the limit of {limit}"));
            Some((
                id,
                over.or(grown.map(|old| format!("grew from {old} to {total} bytes")))?,
            ))
        };
        let faults = Vec::from_iter(build.roots.iter().filter_map(fault));
        for (id, fault) in faults.iter().take(MAX_NAMED) {
            let frames = NamedChain::new(build.program, build.graph.worst(*id)).largest_frames();
            terminal::note(format_args!(
                "the chain below {} {fault}: {frames}",
                name(*id)
            ));
        }
        if !faults.is_empty() {
            terminal::note(format_args!(
                "{} of {} chains fail",
                faults.len(),
                build.roots.len()
            ));
            return Ok(true);
        }
        ensure!(
            baseline.is_none() || build.roots.iter().any(|&id| old(id).is_some()),
            "the baseline has no entry point in common with the build; is it of the same code?"
        );
        note_unseen(build).map(|()| false)
    }
}

/// Says what a pass does not cover. Fails if some code could not be measured.
fn note_unseen(build: &Build<'_>) -> Result<()> {
    let program = build.program;
    let mut unresolved = 0;
    let binaries = BTreeSet::from_iter(build.roots.iter().map(|id| id.binary));
    for id in program
        .function_ids()
        .filter(|id| binaries.contains(&id.binary))
    {
        let function = program.function(id);
        ensure!(
            function.layout.obstacle != Some(Obstacle::UnknownInstruction),
            "the check cannot pass, because an unknown instruction is in {}",
            function.name()
        );
        let calls = function.calls.iter().enumerate();
        let indirect = calls.filter(|(_, call)| call.callee == Callee::Indirect);
        unresolved += indirect
            .filter(|&(index, _)| build.pointers.targets(id, index).is_none())
            .count();
    }
    let reasons = build
        .roots
        .iter()
        .flat_map(|&id| build.graph.worst(id).reasons);
    let mut named = BTreeMap::new();
    reasons.for_each(|it| _ = named.entry(it.kind).or_insert(it.function));
    for (kind, function) in named
        .into_iter()
        .filter(|(kind, _)| *kind != ReasonKind::IndirectCall)
    {
        let function = program.function(function).name();
        terminal::note(format_args!(
            "a chain can be deeper: {kind}, as in {function}"
        ));
    }
    terminal::note(format_args!(
        "all {} chains pass; {unresolved} calls through pointers have no known target",
        build.roots.len()
    ));
    Ok(())
}
