// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! `kstack delta` of two recordings or tables.

use std::io::Write;

use anyhow::{Result, bail};
use serde::Serialize;

use super::{Args, Format};
use crate::analyses::growth::{self, Pair};
use crate::model::frame::{Frame, JSON_FORMAT};
use crate::model::recording::Recording;
use crate::output::report::{self, phrases};
use crate::output::terminal::{self, Output, PLAIN};

#[derive(Serialize)]
struct Report<'a> {
    format: u32,
    chains: &'a [&'a Pair],
}

pub fn write(args: &Args, old: &Recording, new: &Recording, out: &mut Output) -> Result<()> {
    let all = growth::compare(old, new)?;
    for (name, recording) in [("old", old), ("new", new)] {
        let reasons = recording.runs.iter().flat_map(|run| &run.incomplete);
        for reason in reasons.chain(&phrases::overflows(recording)) {
            terminal::note(format_args!("the {name} recording is incomplete. {reason}"));
        }
    }
    let is_shown = |pair: &&Pair| {
        let has_changed = pair.frames.iter().any(|frame| frame.change() != 0) || pair.growth > 0;
        let bytes = pair
            .change()
            .map_or(pair.old.max(pair.new), |it| Some(it.unsigned_abs()));
        let mut locations = pair
            .frames
            .iter()
            .map(|it| &it.location)
            .chain([&pair.name]);
        let passes = locations.any(|at| {
            let binary = Some(
                at.module
                    .as_ref()
                    .map_or("vmlinux".into(), |it| format!("{it}.ko").into()),
            );
            args.filter.accepts(&Frame {
                binary,
                ..Frame::named(&at.function)
            })
        });
        has_changed && bytes >= Some(args.min) && passes
    };
    let (shown, summary) = (
        Vec::from_iter(all.iter().filter(is_shown)),
        report::growth::summary(&all),
    );
    match args.format() {
        Format::Table => {
            report::growth::write(&shown, out)?;
            out.line(PLAIN, &summary)?;
        }
        Format::Json => out.write_json(&Report {
            format: JSON_FORMAT,
            chains: &shown,
        })?,
        Format::Html => writeln!(out, "{}", report::growth_page(&shown, &summary))?,
        Format::Stackdelta => bail!("--format stackdelta is for builds, and these are recordings"),
    }
    Ok(())
}
