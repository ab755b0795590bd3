// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Parses the text of `/proc/kstack_record` into a recording.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};

use super::{Snapshot, system};
use crate::model::recording::{
    Bucket, Chain, EntryPoint, FunctionEntry, Lean, Location, ORDINARY_UNTRACED_BYTES, Origin,
    Owner, Peak, Recording, ReturnAddress, Run, Stack, Thread, incomplete,
};
use crate::readers::stack_trace;

/// The counters that mean some table lacks detail, with what they count.
const LOSS_COUNTERS: [(&str, &str); 7] = [
    (
        "unwind_no_room",
        "calls were too close to the end of the stack to unwind",
    ),
    ("unwind_failed", "chains could be unwound only in part"),
    (
        "chains_truncated",
        "chains had more rows than a table holds",
    ),
    (
        "functions_dropped",
        "calls found no room in the table of functions; raise the floor",
    ),
    ("calls_dropped", "calls found no room in the table of calls"),
    (
        "samples_dropped",
        "calls found no room among lean mode's samples",
    ),
    (
        "names_dropped",
        "times the names of an unloaded module were lost",
    ),
];

/// The usual `CONFIG_FRAME_WARN`.
const LARGEST_USUAL_FRAME: u64 = 2048;

/// The prefix of the retpoline thunks. A call to one is an indirect call.
const RETPOLINE_PREFIX: &str = "__x86_indirect";

/// The name and the text of each `== NAME` part of the file. A name can repeat.
struct Parts<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Parts<'a> {
    fn texts(&self, name: &str) -> impl Iterator<Item = &'a str> {
        (self.0.iter()).filter_map(move |&(own, text)| (own == name).then_some(text))
    }

    /// Parses each line of the parts called `name`, except for comments.
    fn lines<T, C: FromIterator<T>>(
        &self,
        name: &str,
        parse: impl Fn(&'a str) -> Option<T>,
    ) -> Result<C> {
        let lines = self.texts(name).flat_map(str::lines);
        (lines.filter(|line| !line.starts_with('#')))
            .map(|line| parse(line).with_context(|| unknown(line)))
            .collect()
    }

    fn numbers(&self, name: &str) -> Result<BTreeMap<&'a str, u64>> {
        self.lines(name, |line| {
            let (key, number) = line.split_once(' ')?;
            Some((key, number.parse().ok()?))
        })
    }

    fn chains(&self, name: &str, stack: Stack) -> Result<Vec<Chain>> {
        let text = self.texts(name).next().unwrap_or_default();
        let chains = stack_trace::parse(text).context(name.to_owned())?.chains;
        Ok((chains.into_iter().map(|chain| Chain { stack, ..chain })).collect())
    }
}

fn unknown(line: &str) -> String {
    format!("this kstack does not know the line `{line}`")
}

/// Reads the whole text. `modules` are the build ids of those that were loaded at the start.
pub(super) fn parse(text: &str, modules: BTreeMap<String, String>) -> Result<Snapshot> {
    let mut parts = text.split("\n== ");
    ensure!(
        parts.next() == Some("version 1"),
        "this kstack does not know the module's version; use a newer kstack"
    );
    let file_parts =
        Parts((parts.map(|part| part.split_once('\n').unwrap_or((part, "")))).collect());
    let settings = file_parts.numbers("settings")?;
    let setting = |name: &str| settings.get(name).copied().filter(|&value| value != 0);

    let mut run = system::describe_run(Origin::Module, setting("stack_size"));
    (run.floor, run.random_offset) = (setting("floor"), setting("random_offset"));
    let unhooked = setting("unhooked").unwrap_or(0);
    run.lean = setting("lean").map(|bound| Lean { bound, unhooked });
    (run.incomplete).extend(setting("filtered").map(|_| incomplete::FILTERED.to_owned()));
    add_counters(&mut run, file_parts.numbers("stats")?);
    add_modules(&mut run, modules, &file_parts)?;

    let mut recording = Recording::new(run);
    for (stack, suffix) in Stack::ALL.into_iter().zip(["", "_irq"]) {
        add_tables(&mut recording, &file_parts, stack, suffix)?;
    }
    add_threads(&mut recording, &file_parts)?;
    for text in file_parts.texts("entry_point") {
        (recording.entry_points).push(parse_entry_point(text).with_context(|| unknown(text))?);
    }
    let calls: Vec<_> = file_parts.lines("calls", |line| line.split_once('\t'))?;
    for (site, callee) in calls {
        let [site, callee] = [site, callee].map(Location::from_text);
        let sites = recording.calls.entry(callee.function_symbol()).or_default();
        sites.insert(site.site_symbol());
    }
    recording.hide_addresses();
    recording.normalize();

    // Only a recording has this setting and peaks; a snapshot has neither.
    if let Some(measurable) = setting("measured_irq_depth") {
        let deepest_calls = ["deepest_call", "deepest_call_irq"].map(|it| setting(it).unwrap_or(0));
        for text in file_parts.texts("peak") {
            let peak = parse_peak(text, &recording, deepest_calls);
            recording.peaks.push(peak.with_context(|| unknown(text))?);
        }
        // No hook tells of a frame that leaps past the end, if it calls only unhooked functions.
        let (margin, relation) = match recording.runs[0].lean {
            Some(lean) if lean.unhooked > 0 => (LARGEST_USUAL_FRAME, "near or beyond"),
            _ => (0, "beyond"),
        };
        let is_beyond =
            |it: &Peak| it.stack == Stack::Interrupt && it.measured + margin >= measurable;
        let reasons = &mut recording.runs[0].incomplete;
        if recording.peaks.iter().any(is_beyond) {
            reasons.push(format!(
                "An interrupt stack's peak was {relation} the {measurable} bytes that can be measured."
            ));
        }
        if file_parts.texts("stack_usage").next().is_none() {
            reasons.push(incomplete::NO_PEAKS.to_owned());
        }
        recording.normalize();
    }
    Ok(Snapshot {
        recording,
        is_enabled: setting("enabled").is_some(),
    })
}

fn add_counters(run: &mut Run, counters: BTreeMap<&str, u64>) {
    for (name, count) in counters.into_iter().filter(|&(_, count)| count > 0) {
        let sentence = |counters: &[(&str, &str)]| {
            let (_, what) = counters.iter().find(|(counter, _)| *counter == name)?;
            Some(format!("{count} {what}."))
        };
        run.incomplete.extend(sentence(&incomplete::COUNTERS));
        run.notes.extend(sentence(&LOSS_COUNTERS));
        run.stats.insert(name.to_owned(), count);
    }
}

fn add_modules(
    run: &mut Run,
    mut modules: BTreeMap<String, String>,
    file_parts: &Parts<'_>,
) -> Result<()> {
    let loaded: Vec<_> = file_parts.lines("modules", |line| line.split_once(' '))?;
    for (name, id) in loaded {
        // A module that has gone again no longer shows where it was built.
        if let Some(kernel) = run
            .kernel
            .as_mut()
            .filter(|it| !it.modules.contains_key(name))
        {
            kernel.out_of_tree.insert(name.to_owned());
        }
        let old = modules.insert(name.to_owned(), id.to_owned());
        if old.is_some_and(|old| old != id) {
            let note =
                format!("Several builds of {name} ran; the recording has the last one's id.");
            run.notes.push(note);
        }
    }
    if let Some(kernel) = &mut run.kernel {
        modules.append(&mut kernel.modules);
        kernel.modules = modules;
    }
    Ok(())
}

fn add_tables(
    recording: &mut Recording,
    file_parts: &Parts<'_>,
    stack: Stack,
    suffix: &str,
) -> Result<()> {
    let mut chains = file_parts.chains(&format!("stack_trace_top{suffix}"), stack)?;
    // The deepest chain is usually also the first runner-up. Keep that copy, since it names the
    // task.
    for chain in file_parts.chains(&format!("stack_trace{suffix}"), stack)? {
        let is_same =
            |other: &Chain| other.depth == chain.depth && other.functions().eq(chain.functions());
        if !chains.iter().any(is_same) {
            chains.push(chain);
        }
    }
    recording.chains.append(&mut chains);
    let mut functions = file_parts.lines(&format!("stack_functions{suffix}"), |line| {
        let (depth, function) = line.split_once(' ')?;
        Some(FunctionEntry {
            location: Location::from_text(function),
            stack,
            depth: depth.parse().ok()?,
        })
    })?;
    recording.functions.append(&mut functions);
    Ok(())
}

fn add_threads(recording: &mut Recording, file_parts: &Parts<'_>) -> Result<()> {
    for (name, exited) in [("stack_usage", false), ("stack_usage_exited", true)] {
        recording
            .threads
            .append(&mut file_parts.lines(name, |line| {
                let mut fields = line.splitn(4, ' ');
                Some(Thread {
                    left: None,
                    run: 0,
                    tid: fields.next()?.parse().ok()?,
                    used: fields.next()?.parse().ok()?,
                    comm: fields.nth(1)?.to_owned(),
                    exited,
                })
            })?);
    }
    recording.histogram = file_parts.lines("stack_histogram", |line| {
        let mut fields = line.split(' ');
        Some(Bucket {
            peak: fields.next()?.strip_suffix('k')?.parse::<u64>().ok()? << 10,
            live: fields.next()?.parse().ok()?,
            exited: fields.next()?.parse().ok()?,
        })
    })?;
    Ok(())
}

fn parse_entry_point(text: &str) -> Option<EntryPoint> {
    let (line, table) = text.split_once('\n')?;
    let [stack, row, entered] = Vec::from_iter(line.split(' '))[..] else {
        return None;
    };
    let chain = Chain {
        stack: Stack::ALL.into_iter().find(|it| it.name() == stack)?,
        ..stack_trace::parse(table).ok()?.chains.pop()?
    };
    Some(EntryPoint {
        entered: entered.parse().ok()?,
        row: row.parse().ok().filter(|&row| row < chain.rows.len())?,
        chain,
    })
}

/// What is left of a lean run's bound, after the bytes by which an unhooked call can be beyond its peak.
fn spare_bound(lean: Lean) -> u64 {
    /// The full tracer counts the return address of x86's call of the hook.
    const CALL_OF_HOOK: u64 = 8;
    // On arm64, frames of up to the bound have no mark.
    if cfg!(target_arch = "aarch64") {
        0
    } else {
        lean.bound.saturating_sub(CALL_OF_HOOK)
    }
}

/// What a peak would gain at the `largest` random offset. Its own offset is not known.
///
/// If traced calls explain the peak, `of_calls` is what they gain. Otherwise it may have had no offset.
fn missing_offset(largest: u64, of_calls: Option<u64>, lean: Option<Lean>) -> u64 {
    match lean.filter(|it| it.unhooked > 0) {
        // Any peak may hide an unhooked call that had no offset. This much keeps that within the bound.
        Some(lean) => (largest.saturating_sub(spare_bound(lean))).max(of_calls.unwrap_or(0)),
        None => of_calls.unwrap_or(largest),
    }
}

fn parse_peak(text: &str, recording: &Recording, [on_task, on_irq]: [u64; 2]) -> Option<Peak> {
    let mut lines = text.lines();
    let mut fields = lines.next()?.splitn(4, ' ');
    let (group, id) = (fields.next()?, fields.next()?.parse().ok()?);
    let (measured, comm): (u64, _) = (fields.next()?.parse().ok()?, fields.next()?.to_owned());
    let (stack, deepest_call, owner) = match group {
        "interrupt" => (Stack::Interrupt, on_irq, Owner::Cpu { cpu: id }),
        _ => (Stack::Task, on_task, Owner::Thread { comm, tid: id }),
    };
    let untraced = measured.saturating_sub(deepest_call);
    let is_unexplained = untraced > ORDINARY_UNTRACED_BYTES;

    let deepest_chain = recording.chains_on(stack).next().map_or(0, |it| it.depth);
    let of_calls = (!is_unexplained).then(|| deepest_chain.saturating_sub(deepest_call));
    let run = &recording.runs[0];
    let missing_offset = (run.random_offset.filter(|_| group == "user"))
        .map_or(0, |largest| missing_offset(largest, of_calls, run.lean));
    let return_address = |line: &str| {
        let mut fields = line.split('\t');
        let is_named = |callee: &Location| {
            callee
                .symbol()
                .is_some_and(|it| !it.starts_with(RETPOLINE_PREFIX))
        };
        Some(ReturnAddress {
            depth: fields.next()?.parse().ok()?,
            location: Location::from_text(fields.next()?),
            callee: fields.next().map(Location::from_text).filter(is_named),
        })
    };
    Some(Peak {
        run: 0,
        stack,
        depth: measured + missing_offset,
        measured,
        untraced,
        owner,
        return_addresses: (lines.filter(|_| is_unexplained).map(return_address))
            .collect::<Option<_>>()?,
        inferred: Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figure of a peak, in a run whose deepest call had 3,000 bytes, and 3,900 at the largest offset.
    fn figure(measured: u64, unhooked: u64) -> u64 {
        let text = format!(
            "version 1\n== settings\nstack_size 16384\nrandom_offset 1008\nlean 512\nunhooked {unhooked}\n\
             deepest_call 3000\nmeasured_irq_depth 10240\n\
             == stack_trace\n  0)     3900    3900   vfs_write+0x9/0x90\n\
             == peak\nuser 1 {measured} sh\n"
        );
        parse(&text, BTreeMap::new()).unwrap().recording.peaks[0].depth
    }

    #[test]
    fn only_a_peak_near_the_deepest_call_takes_on_that_calls_offset() {
        assert_eq!([figure(3100, 0), figure(8000, 0)], [4000, 9008]);
        let wanted = match cfg!(target_arch = "aarch64") {
            true => [4108, 9008],
            false => [4000, 8504],
        };
        assert_eq!([figure(3100, 700), figure(8000, 700)], wanted);
    }
}
