// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack worst`.

mod gate;
mod output;

use std::cmp::Reverse;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::binaries::{BinaryColumn, load_program, note_aliases};
use super::options::{ExcludedCalls, TableOrJson};
use crate::analyses::graph::{CallGraph, Reach};
use crate::analyses::pointers::{Pointers, Values};
use crate::model::frame::JSON_FORMAT;
use crate::output::terminal::Output;
use crate::readers::program::{FunctionId, Program};
use gate::Gate;
use output::{NamedChain, Report};

const EXAMPLES: &str = "\
Examples:
  kstack worst vmlinux vfs_read
  kstack worst --top 5 build/
  kstack worst driver.ko driver_probe --with vmlinux
  kstack worst driver.ko --limit 2k --baseline old/driver.ko --max-growth 128";

/// Show the deepest static call chain below a function, or below each entry point
///
/// An entry point is a function of PATH that no direct call reaches. Chains follow calls, tail
/// calls, cold parts and a module's own tables of pointers, but know nothing of conditions, so the
/// kernel may never take one. Where the stack can get deeper still, the reasons are given.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A vmlinux, vmlinuz, module, object or build directory
    path: PathBuf,

    /// The function's name, or FILE:NAME to choose among static functions
    function: Option<String>,

    /// Also follow calls into this binary or directory (repeatable)
    #[arg(long, visible_alias = "module", value_name = "PATH")]
    with: Vec<PathBuf>,

    #[command(flatten)]
    calls: ExcludedCalls,

    /// Also follow the paths that report errors, and any number of calls within the kernel's core
    #[arg(long)]
    all_paths: bool,

    #[command(flatten)]
    gate: Gate,

    /// How many chains to show, deepest first; 0 shows all, each with its steps
    #[arg(long, value_name = "COUNT", default_value_t = 10)]
    top: usize,

    /// How to print the chains
    #[arg(long, value_enum, default_value_t)]
    format: TableOrJson,
}

/// Follows the values and the pointers of every function, as `headroom` does. For the fuzzer.
pub fn exercise_pointers(program: &Program) {
    let pointers = Pointers::new(&Values::new(program, |_| true), |_| true);
    CallGraph::plausible(program, &[], &pointers);
}

/// The chains of one build.
struct Build<'a> {
    program: &'a Program,
    pointers: Pointers,
    graph: CallGraph<'a>,
    /// The functions that were asked for, deepest first.
    roots: Vec<FunctionId>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let program = self.load(&self.path)?;
        self.calls.note_unused(&program);
        let build = self.analyse(&program, &self.path)?;
        let baseline = self.gate.read_baseline(&self)?;
        let shown = if self.top == 0 { usize::MAX } else { self.top };
        let chains = build
            .roots
            .iter()
            .take(shown)
            .map(|&root| build.graph.worst(root));
        let report = Report {
            format: JSON_FORMAT,
            count: build.roots.len(),
            all_paths: self.all_paths,
            chains: chains
                .map(|chain| NamedChain::new(&program, chain))
                .collect(),
        };

        let mut out = Output::stdout();
        match self.format {
            TableOrJson::Table if self.function.is_none() && self.top != 0 => {
                report.write_summary(&mut out)?
            }
            TableOrJson::Table => {
                report.write_chains(&mut out, BinaryColumn::for_program(&program))?
            }
            TableOrJson::Json => out.write_json(&report)?,
        }
        out.flush()?;
        Ok(ExitCode::from(u8::from(
            self.gate.fails(&build, baseline.as_ref())?,
        )))
    }

    fn load(&self, path: &Path) -> Result<Program> {
        let others = self.with.iter().map(PathBuf::as_path);
        load_program(&Vec::from_iter([path].into_iter().chain(others)))
    }

    fn analyse<'a>(&self, program: &'a Program, path: &Path) -> Result<Build<'a>> {
        let is_in_path = |binary: usize| program.binaries()[binary].path().starts_with(path);
        let is_own =
            |binary: usize| is_in_path(binary) && program.binaries()[binary].is_relocatable();
        let pointers = Pointers::new(&Values::new(program, is_own), is_own);
        let excluded = &self.calls.exclude;
        let graph = match self.all_paths {
            true => CallGraph::build(
                program,
                excluded,
                |_, _| true,
                Some(&pointers),
                Reach::Unlimited,
            ),
            false => CallGraph::plausible(program, excluded, &pointers),
        };
        let mut roots = match &self.function {
            Some(name) => self.find(program, name)?,
            None => (graph
                .entry_points()
                .iter()
                .copied()
                .filter(|id| is_in_path(id.binary)))
            .collect(),
        };
        ensure!(
            !roots.is_empty(),
            "{}: it has no entry point; name a function",
            path.display()
        );
        roots.sort_by_key(|&root| Reverse(graph.depth(root)));
        Ok(Build {
            program,
            pointers,
            graph,
            roots,
        })
    }

    fn find(&self, program: &Program, name: &str) -> Result<Vec<FunctionId>> {
        let found = program.find(name);
        ensure!(
            found.is_ok() || !Path::new(name).is_file(),
            "{name} is a file, not a function; add another binary with --with {name}"
        );
        let found = found.with_context(|| self.path.display().to_string())?;
        note_aliases(program, name, &found);
        Ok(found)
    }
}
