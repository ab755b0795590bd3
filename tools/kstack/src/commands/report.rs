// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack report`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::binaries::{self, BinaryPaths};
use super::gate::GateOptions;
use super::options::{StackSize, States};
use crate::analyses::growth;
use crate::analyses::headroom::{Confidence, Headroom, Question};
use crate::live::tracer::Tracer;
use crate::output::report::{self, Findings, Format, View};
use crate::output::terminal::Output;
use crate::readers::content::Content;
use crate::readers::recording_file;

/// How many predictions a page has.
const PREDICTIONS: usize = 10;

const EXAMPLES: &str = "\
Examples:
  kstack report                                  what the tracer holds now
  kstack report kstack.json --vmlinux vmlinux -o report.html
  kstack report machines/*.json --limit 8k
  kstack report after.json --baseline before.json --max-growth 256
  kstack report mail.txt --stack-size 8k
  kstack report oops.txt --vmlinux vmlinuz --module driver.ko
  dmesg | kstack report -                        hung tasks, warnings and peaks";

/// Show recordings, stack_trace tables, oopses and hung tasks, or what the tracer holds now
///
/// Several files merge into one list. Binaries with debug information add source lines, inlined
/// functions and the largest variables of each frame. The frames of the kernel's own backtraces get
/// their sizes from binaries, .su files or baselines.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A recording, or any text with stack_trace tables or a kernel's log in it; - is standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    view: View,

    #[command(flatten)]
    binary_paths: BinaryPaths,

    #[command(flatten)]
    gate: GateOptions,

    #[command(flatten)]
    stack_size: StackSize,

    /// Show only the sleeps, as a flame graph needs if the recording also has chains
    #[arg(long, conflicts_with_all = ["limit", "baseline"])]
    sleeps: bool,

    #[command(flatten)]
    states: States,
}

/// Reads `bytes` as a file for `kstack report`, and shows it in each format. For the fuzzer.
pub fn exercise_report(bytes: &[u8]) -> Result<()> {
    let Content::Text(text) = Content::from_stream(bytes)? else {
        return Ok(());
    };
    let mut recording = recording_file::parse(&text)?;
    let frames = recording
        .backtraces
        .iter_mut()
        .flat_map(|it| &mut it.frames);
    // Any sizes will do, to reach the code that adds them up.
    frames.for_each(|frame| frame.size = frame.location.offset.map(|offset| offset % 4096));
    let saved = recording_file::parse(&serde_json::to_string(&recording)?);
    assert_eq!(saved.ok().as_ref(), Some(&recording));
    let findings = Findings::new(&recording, None);
    if let Ok(pairs) = growth::compare(&recording, &recording) {
        assert!(pairs.iter().all(|pair| pair.growth == 0));
    }
    View::default().write_table(&recording, &findings, &mut Output::to(std::io::sink()))?;
    report::html_page(&recording, &findings, 10).map(drop)
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let destination = self.view.destination()?;
        let gate = self.gate.open()?;
        if let Some(input) = self.files.iter().find(|file| destination.replaces(file)) {
            // Only a whole recording may replace its input, because it keeps all that the input
            // had.
            ensure!(
                self.view.format() == Format::Json && !self.sleeps && self.states.state.is_empty(),
                "{} is an input; give --output another name",
                input.display()
            );
        }
        let mut recording = if self.files.is_empty() {
            (Tracer::find().and_then(|tracer| tracer.snapshot()))
                .context("no file was given, and the running kernel has nothing to show")?
        } else {
            recording_file::open_all(&self.files)?
        };
        ensure!(
            recording.sleeps.is_some() || !self.sleeps && self.states.state.is_empty(),
            "no sleeps were recorded; use `kstack sleep`, or `kstack record --sleeps`"
        );
        self.stack_size.apply(&mut recording);
        self.states.apply(&mut recording);
        if self.sleeps {
            recording.chains.clear();
            recording.entry_points.clear();
            recording.peaks.clear();
            recording.backtraces.clear();
        }
        let binaries = self.binary_paths.load(&mut recording)?;
        (binaries.iter()).try_for_each(|it| binaries::annotate(&mut recording, it))?;
        let mut findings = Findings::new(&recording, binaries.as_ref());
        let has_room = self.view.format() == Format::Html && !recording.chains.is_empty();
        if let Some(binaries) = binaries.as_ref().filter(|it| has_room && it.is_one_build()) {
            let question = Question {
                confidence: Confidence::Medium,
                excluded: &[],
                is_wanted: &|_| true,
            };
            findings.predictions =
                Headroom::new(&recording, binaries, &question).list(PREDICTIONS)?;
        }
        self.view.save(&recording, &findings, &destination)?;
        Ok(ExitCode::from(u8::from(
            gate.fails(&recording, binaries.as_ref())?,
        )))
    }
}
