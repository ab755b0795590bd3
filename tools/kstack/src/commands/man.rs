// SPDX-License-Identifier: GPL-2.0

//! `kstack man`.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_mangen::Man;

use crate::cli::Cli;
use crate::terminal::Output;

const EXAMPLES: &str = "\
Examples:
  kstack man | man -l -
  kstack man --dir ~/.local/share/man/man1";

/// Print the man page, or install one for each subcommand
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Write kstack.1 and kstack-SUBCOMMAND.1 into this directory
    #[arg(long)]
    dir: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        if let Some(dir) = self.dir {
            fs::create_dir_all(&dir)
                .and_then(|()| clap_mangen::generate_to(Cli::command(), &dir))
                .with_context(|| format!("cannot write man pages to {}", dir.display()))?;
        } else {
            let mut out = Output::stdout();
            Man::new(Cli::command()).render(&mut out)?;
            out.flush()?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
