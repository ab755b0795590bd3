// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! A recording as one page. The templates escape every value, and the page may load nothing.

mod backtraces;
mod findings;
mod growth;
mod sleeps;
mod stacks;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::flame::{COLOURS, FlameGraph};
use super::{Findings, phrases};
use crate::model::recording::Recording;
use crate::output::terminal::escaped;
pub use growth::page as growth_page;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

pub fn page(recording: &Recording, findings: &Findings, top: usize) -> Result<String> {
    let has_stacks = recording.sleeps.is_none() || recording.has_stacks();
    let title = if has_stacks {
        "Kernel stack use"
    } else {
        "Where threads slept"
    };
    let body = html! {
        (runs(recording))
        @if has_stacks { (stacks::sections(recording, findings, top)?) }
        @if let Some(sleeps) = &recording.sleeps { (sleeps::sections(sleeps, top)?) }
    };
    Ok(document(title, &body))
}

fn document(title: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style {
                    (PreEscaped(include_str!("html/page.css")))
                    @for (class, colour) in COLOURS.iter().enumerate() {
                        ".size" (class) " { background: " (colour) " }"
                    }
                }
            }
            body {
                header {
                    h1 { (title) }
                    span #found role="status" {}
                    input #search type="search" aria-label="Search"
                        placeholder="Search functions, files, tasks";
                }
                main { (body) }
                script { (PreEscaped(include_str!("html/page.js"))) }
            }
        }
    };
    page.into_string()
}

fn runs(recording: &Recording) -> Markup {
    html! {
        ul .runs {
            @for (index, run) in recording.runs.iter().enumerate() {
                li {
                    @if let Some(label) = phrases::run_label(recording, index) {
                        b { (escaped(&label)) } ": "
                    }
                    (escaped(&phrases::run(run)))
                    @if let Some(id) = run.kernel.as_ref().and_then(|k| k.build_id.as_ref()) {
                        ", build id " code { (escaped(id)) }
                    }
                }
            }
        }
        @for note in phrases::notes(recording) { p .note { (escaped(&note)) } }
    }
}

fn flame_graph(title: &str, caption: &str, graph: &FlameGraph) -> Result<Markup> {
    if graph.is_empty() {
        return Ok(html! {});
    }
    let (boxes, levels) = graph.boxes()?;
    Ok(html! {
        section {
            h2 { (title) }
            p .caption { (caption) " Click a box to zoom, and the top one to go back." }
            svg .flame height=(levels.len()) role="img" aria-label=(title) {
                g transform={ "translate(0 -" (levels.start) ")" } { (PreEscaped(boxes)) }
            }
        }
    })
}

/// The style of a box that takes `part` of its parent's width.
fn width(part: u64, whole: u64) -> String {
    format!("width:{:.3}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn omitted_count(count: usize, shown: usize, things: &str) -> Markup {
    html! {
        @if count > shown {
            p .caption {
                "These are " (shown) " of " (count) " " (things) "; " code { "--top 0" } " shows all."
            }
        }
    }
}
