// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The `--limit` and `--baseline` options. A recording passes only if it can show that its stacks
//! stayed within them.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::options::parse_bytes;
use crate::analyses::recorded_binaries::RecordedBinaries;
use crate::analyses::{coverage, growth};
use crate::model::recording::{OwnCode, Recording, Stack};
use crate::output::report::{self, phrases};
use crate::output::terminal;
use crate::readers::recording_file;

/// Limits on the depth of stacks, and on its growth.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct GateOptions {
    /// Exit with 1 if a task or interrupt stack was deeper than BYTES, such as 8192 or 8k, and
    /// otherwise with 2 if the recording is incomplete
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    limit: Option<u64>,

    /// Exit with 1 if changed code has made a chain deeper than in this recording or table
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// How much a chain may grow over the baseline
    #[arg(long, value_name = "BYTES", default_value_t = 0, value_parser = parse_bytes, requires = "baseline")]
    max_growth: u64,
}

/// Those options, with the baseline read.
pub struct Gate {
    limit: Option<u64>,
    pub baseline: Option<Recording>,
    max_growth: u64,
}

impl GateOptions {
    pub fn open(&self) -> Result<Gate> {
        let read = |path| recording_file::open_all(std::slice::from_ref(path));
        let baseline = self.baseline.as_ref().map(read).transpose()?;
        ensure!(
            baseline.as_ref().is_none_or(|it| !it.chains.is_empty()),
            "the baseline has no chain; make one with `kstack record`"
        );
        Ok(Gate {
            limit: self.limit,
            baseline,
            max_growth: self.max_growth,
        })
    }
}

impl Gate {
    /// Returns whether a stack was too deep or has grown too much, and prints which one.
    pub fn fails(
        &self,
        recording: &Recording,
        binaries: Option<&RecordedBinaries>,
    ) -> Result<bool> {
        let (is_over, has_grown) = (
            self.is_over_limit(recording, binaries),
            self.has_grown(recording),
        );
        // A failure outweighs a part that could not be checked.
        Ok(matches!(has_grown, Ok(true)) || is_over? || has_grown?)
    }

    fn has_grown(&self, recording: &Recording) -> Result<bool> {
        let Some(baseline) = &self.baseline else {
            return Ok(false);
        };
        ensure!(
            (baseline.runs.iter().chain(&recording.runs)).all(|run| run.lean.is_none()),
            "a lean recording's chains end early, so --baseline cannot be checked; record without --lean"
        );
        let pairs = growth::compare(baseline, recording).context("--baseline cannot be checked")?;
        let grown = Vec::from_iter(pairs.iter().filter(|it| it.growth > self.max_growth));
        for pair in &grown {
            terminal::note(format_args!("{}", report::growth::sentence(pair)));
        }
        if !grown.is_empty() || is_deeper_than_shown(recording, "--baseline")? {
            return Ok(true);
        }
        ensure!(
            pairs.iter().any(|it| it.change().is_some()),
            "the baseline has no chain in common with the recording; is it of the same test?"
        );
        let (most, summary) = (self.max_growth, report::growth::summary(&pairs));
        terminal::note(format_args!(
            "no chain grew by more than {most} bytes; {summary}"
        ));
        Ok(false)
    }

    fn is_over_limit(
        &self,
        recording: &Recording,
        binaries: Option<&RecordedBinaries>,
    ) -> Result<bool> {
        let Some(limit) = self.limit else {
            return Ok(false);
        };
        let over = Vec::from_iter(Stack::ALL.into_iter().filter_map(|stack| {
            let usages = recording.usages().chain(recording.logged_usages());
            let over = usages.filter(|usage| usage.stack == stack && usage.depth > limit);
            over.max_by_key(|usage| usage.depth)
        }));
        for usage in &over {
            let (name, depth) = (usage.stack.name(), usage.depth);
            terminal::note(format_args!(
                "the {name} stack reached {depth} bytes, {} over the limit of {limit}",
                depth - limit
            ));
        }
        Ok(!over.is_empty()
            || is_deeper_than_shown(recording, "--limit")?
            || last_frames_exceed(limit, recording, binaries)?)
    }
}

/// In a recording through some code, a peak may be that code's or not. Its binary tells.
fn last_frames_exceed(
    limit: u64,
    recording: &Recording,
    binaries: Option<&RecordedBinaries>,
) -> Result<bool> {
    let peaks = recording.runs.iter().filter_map(|run| run.system_peak);
    let Some(peak) = peaks.max().filter(|&peak| peak > limit) else {
        return Ok(false);
    };
    let own = OwnCode::new(recording, []);
    let Some(depth) = binaries.and_then(|it| coverage::with_last_frames(recording, &own, it))
    else {
        bail!(
            "a stack peaked at {peak} bytes, perhaps in a frame of the chosen code that calls nothing, \
             so --limit cannot be checked; give its binary with --module"
        );
    };
    if depth > limit {
        terminal::note(format_args!(
            "with the frames that call nothing, a stack may have reached {depth} bytes, {} over the \
             limit of {limit}",
            depth - limit
        ));
    }
    Ok(depth > limit)
}

/// Decides an `option` that all the recorded depths are within. Returns true if the kernel reported an
/// overflow, and fails if the recording may have missed a deeper stack.
pub fn is_deeper_than_shown(recording: &Recording, option: &str) -> Result<bool> {
    if let Some((_, overflow)) = recording.overflows().next() {
        terminal::note(format_args!(
            "the {} stack overflowed",
            overflow.stack.name()
        ));
        return Ok(true);
    }
    ensure!(
        !recording.chains.is_empty() || !recording.has_log(),
        "a kernel's log does not show how deep the other stacks were, so {option} cannot be checked"
    );
    ensure!(
        !recording.chains.is_empty(),
        "no call was recorded, so {option} cannot be checked"
    );
    for (index, run) in recording.runs.iter().enumerate() {
        let name = run
            .file
            .clone()
            .or_else(|| phrases::run_label(recording, index));
        let name = name.as_deref().unwrap_or("the recording");
        if run.lacks_first_row() {
            bail!(
                "{name}: a table lacks row 0, which has the stack's depth, so {option} cannot be \
                 checked"
            );
        } else if !run.incomplete.is_empty() {
            let reasons = run.incomplete.join(" ");
            bail!("{name} is incomplete, so {option} cannot be checked. {reasons}");
        }
    }
    Ok(false)
}
