// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Reads recordings, and refuses damaged ones.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::kernel_log::{self, Heading, KernelLog};
use super::{stack_trace, text};
use crate::model::frame::MAX_SIZE;
use crate::model::recording::{
    Backtrace, Chain, DEFAULT_STACK_SIZE, FORMAT, Kernel, LACKS_FIRST_ROW, MAX_DEPTH, MAX_FRAMES,
    MAX_ROWS, Origin, Peak, Recording, Run, Thread, incomplete,
};
use crate::readers::content::{self, Content};

const RECORDING_ADVICE: &str = "give a recording of `kstack record`, or text with a stack_trace table, an oops or a dump of tasks";
/// How many damaged tables of one file are named.
const MAX_DAMAGED: usize = 10;
const DAMAGED: &str = "the recording is truncated or damaged";

/// Reads and merges the files at `paths`, of which there must be at least one. `-` is standard
/// input.
pub fn open_all(paths: &[PathBuf]) -> Result<Recording> {
    let open_one = |path: &PathBuf| open(path).with_context(|| path.display().to_string());
    let mut failure = Ok(());
    let opened = paths.iter().map(open_one);
    let merged =
        Recording::merge(opened.map_while(|result| result.map_err(|e| failure = Err(e)).ok()));
    failure.and(merged.context("no file was given"))
}

fn open(path: &Path) -> Result<Recording> {
    let mut recording = match Content::read(path) {
        Ok(Content::Text(text)) => parse(&text)?,
        Ok(Content::Binary(_)) => bail!("it is a binary, which goes after --vmlinux or --module"),
        Err(error) if error.to_string().contains(content::INPUT_ADVICE) => {
            bail!("it is damaged, or not text; {RECORDING_ADVICE}")
        }
        Err(error) => return Err(error),
    };
    for run in &mut recording.runs {
        run.file.get_or_insert_with(|| path.display().to_string());
    }
    Ok(recording)
}

/// Reads JSON, or else the tables and the kernel's messages in `text`.
pub fn parse(text: &str) -> Result<Recording> {
    let json = text::unfenced(text);
    if text::is_json(json) {
        return from_json(json);
    }
    let text = &*text::plain(text);
    let tables = stack_trace::parse_pasted(text)?;
    let has_tables = !tables.chains.is_empty() || !tables.damaged.is_empty();
    let heading = if has_tables || kernel_log::has_heading(text) {
        Heading::Required
    } else {
        Heading::Optional
    };
    let log = kernel_log::parse(text, heading)?;
    let is_empty = log.backtraces.is_empty() && log.threads.is_empty() && log.overflow.is_none();
    if is_empty && tables.chains.is_empty() {
        ensure!(tables.damaged.is_empty(), "{}", tables.damaged[0]);
        ensure!(
            !text.contains("(0 entries)") && !text.contains("(-1 entries)"),
            "its table has no rows; turn the tracer on, or use `kstack record`"
        );
        ensure!(!text.trim().is_empty(), "it is empty; {RECORDING_ADVICE}");
        bail!(
            "it has no row such as `0) 4088 8 vfs_read+0x9c/0x350`, and no backtrace with symbols; \
             {RECORDING_ADVICE}"
        );
    }
    let stated_size = log.overflow.as_ref().and_then(|report| report.stack_size);
    let usual_size = usual_stack_size(&tables.chains, &log);
    let stack_size = stated_size.unwrap_or(usual_size);
    let left_out = |cause: &String| format!("A damaged table was left out: {cause}.");
    let run = Run {
        kernel: log.release.map(|release| Kernel {
            release,
            ..Kernel::default()
        }),
        stack_size,
        stack_size_assumed: stated_size.is_none(),
        overflow: log.overflow.map(|report| report.overflow),
        incomplete: tables
            .damaged
            .iter()
            .take(MAX_DAMAGED)
            .map(left_out)
            .collect(),
        notes: Vec::from_iter(tables.lacks_first_row.then(|| LACKS_FIRST_ROW.to_owned())),
        ..Run::default()
    };
    let threads = log.threads.into_iter().map(|thread| Thread {
        run: 0,
        tid: thread.task.pid,
        comm: thread.task.comm,
        used: stack_size.saturating_sub(thread.left),
        left: Some(thread.left),
        exited: thread.exited,
    });
    let mut recording = Recording {
        chains: tables.chains,
        backtraces: log.backtraces,
        threads: threads.collect(),
        ..Recording::new(run)
    };
    recording.assume_stack_size(usual_size);
    Ok(recording)
}

fn from_json(text: &str) -> Result<Recording> {
    // The version is read first, since a later format may not fit `Recording`.
    #[derive(Deserialize)]
    struct Version {
        format: Option<u64>,
        runs: Option<serde::de::IgnoredAny>,
    }
    let Version { format, runs } = serde_json::from_str(text).context(DAMAGED)?;
    match (format, runs) {
        (Some(format), _) if format > FORMAT.into() => bail!(
            "it has format {format}, and this kstack reads up to {FORMAT}; use a newer kstack"
        ),
        (Some(1..), Some(_)) => {}
        _ => bail!("it is JSON, but not a recording; {RECORDING_ADVICE}"),
    }
    // Each row is a JSON object, so the braces bound their number before any is stored.
    ensure!(
        text.bytes().filter(|&byte| byte == b'{').count() <= stack_trace::MAX_ALL_ROWS,
        "it has more than the limit of {} rows",
        stack_trace::MAX_ALL_ROWS
    );
    let mut recording: Recording = serde_json::from_str(text).context(DAMAGED)?;
    validate(&recording).context(DAMAGED)?;
    // An earlier kstack stored whatever size would hold the chains, which hides an overflow.
    // It read no logs, whose messages can show that a stack is larger.
    let has_log = recording.has_log();
    for run in &mut recording.runs {
        if run.origin == Origin::Text && run.stack_size_assumed && !has_log {
            run.stack_size = run.stack_size.min(DEFAULT_STACK_SIZE);
        }
    }
    for chain in &recording.chains {
        incomplete::migrate(&mut recording.runs[chain.run]);
    }
    Ok(recording)
}

fn validate(recording: &Recording) -> Result<()> {
    ensure!(!recording.runs.is_empty(), "it has no run");
    ensure!(
        (recording.runs.iter()).all(|run| (1..=MAX_DEPTH).contains(&run.stack_size)),
        "a stack's size is impossible"
    );
    let mut runs = (recording.all_chains().map(|chain| chain.run))
        .chain(recording.threads.iter().map(|thread| thread.run))
        .chain(recording.backtraces.iter().map(|backtrace| backtrace.run))
        .chain(recording.peaks.iter().map(|peak| peak.run));
    ensure!(
        runs.all(|run| run < recording.runs.len()),
        "a run is missing"
    );
    ensure!(
        recording
            .functions
            .iter()
            .all(|entry| entry.depth <= MAX_DEPTH),
        "a function's depth is impossible"
    );
    ensure!(
        recording
            .histogram
            .iter()
            .all(|bucket| bucket.peak <= MAX_DEPTH)
            && recording
                .threads
                .iter()
                .all(|thread| thread.used <= MAX_DEPTH && thread.left <= Some(MAX_DEPTH)),
        "a thread's peak is impossible"
    );
    ensure!(
        recording.peaks.iter().all(is_possible)
            && (recording.runs.iter())
                .all(|run| run.random_offset.max(run.system_peak) <= Some(MAX_DEPTH)),
        "a stack's peak is impossible"
    );
    ensure!(
        recording.backtraces.iter().all(is_possible_backtrace),
        "a backtrace is impossible"
    );
    ensure!(
        (recording.entry_points.iter())
            .all(|it| it.row < it.chain.rows.len() && it.entered <= MAX_DEPTH),
        "an entry point is impossible"
    );
    match recording.all_chains().position(|chain| !adds_up(chain)) {
        Some(index) => bail!("the rows of chain {} do not add up", index + 1),
        None => Ok(()),
    }
}

/// The stack size to assume for a text that does not give it.
fn usual_stack_size(chains: &[Chain], log: &KernelLog) -> u64 {
    let mut rows = chains.iter().flat_map(|chain| &chain.rows);
    let mut lefts = log.threads.iter().map(|thread| thread.left);
    // Only a 32-bit kernel has depths that are no multiple of 8, and its stacks are half the size.
    let is_32_bit = rows.any(|row| row.depth % 8 == 4) || lefts.any(|left| left % 8 == 4);
    DEFAULT_STACK_SIZE >> u8::from(is_32_bit) << u8::from(log.has_kasan)
}

fn is_possible_backtrace(backtrace: &Backtrace) -> bool {
    let mut sizes = backtrace.frames.iter().filter_map(|frame| frame.size);
    (1..=MAX_FRAMES).contains(&backtrace.frames.len())
        && sizes.all(|size| size <= MAX_SIZE)
        && backtrace
            .left
            .is_none_or(|left| left.unsigned_abs() <= MAX_DEPTH)
}

fn is_possible(peak: &Peak) -> bool {
    let mut addresses = peak.return_addresses.iter();
    peak.untraced <= peak.measured
        && (peak.measured..=MAX_DEPTH).contains(&peak.depth)
        && addresses.len() as u64 <= peak.measured / 8
        && addresses.all(|address| address.depth <= peak.measured)
}

fn adds_up(chain: &Chain) -> bool {
    let left = chain.rows.iter().try_fold(chain.depth, |depth, row| {
        depth.checked_sub(row.size).filter(|_| row.depth == depth)
    });
    left == Some(0) && chain.depth <= MAX_DEPTH && (1..=MAX_ROWS).contains(&chain.rows.len())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const RECORDING: &str = include_str!("../../tests/binaries/fixtures/recording-1.json");
    const TABLE: &str = include_str!("../../tests/binaries/fixtures/stack_trace.txt");

    #[test]
    fn a_recording_is_read_as_mail_and_markdown_leave_it() {
        for text in [
            RECORDING.replace('\n', "\r\n"),
            format!("```json\n{RECORDING}```\n"),
        ] {
            assert_eq!(parse(&text).unwrap(), parse(RECORDING).unwrap());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 500,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn whatever_is_read_from_a_mangled_table_is_a_valid_recording(
            edits in vec((0..TABLE.len(), 0..12_usize, "[0-9 \n)x+>\\[]{0,4}"), 1..4),
        ) {
            let mut text = TABLE.to_owned();
            for (at, length, new) in edits {
                text.replace_range(at.min(text.len())..(at + length).min(text.len()), &new);
            }
            if let Ok(recording) = parse(&text) {
                let saved = serde_json::to_string(&recording).unwrap();
                prop_assert_eq!(parse(&saved).unwrap(), recording);
            }
        }
    }
}
