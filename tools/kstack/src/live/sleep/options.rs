// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! The options that the module applies to a table of sleeps.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, ensure};
use rustix::io::Errno;

use crate::live::control::Descriptor;
use crate::live::workload::parse_duration;
use crate::model::recording::State;

/// The kernel keeps this many bytes of a thread's name.
const MAX_COMM: usize = 15;

const CGROUP2_SUPER_MAGIC: rustix::fs::FsWord = 0x6367_7270;

/// Which sleeps are wanted, and what is kept of them.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// Only threads in this cgroup or below it: its directory, or its path in /proc/PID/cgroup
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,

    /// Only threads with this name
    #[arg(long, value_name = "NAME")]
    comm: Option<OsString>,

    /// Only sleeps of at least this long, such as 5ms
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    min: Option<Duration>,

    /// Add the backtrace of each waker
    #[arg(long)]
    wakers: bool,

    /// Add user-space frames, by frame pointers, and tell futexes apart
    #[arg(long)]
    user: bool,
}

impl Options {
    pub(super) fn wants_user_stacks(&self) -> bool {
        self.user
    }

    pub(super) fn send(&self, states: &[State], descriptor: &Descriptor) -> Result<()> {
        let cgroup = self.cgroup.as_deref().map(open_cgroup).transpose()?;
        let comm = self.comm.as_ref().map(|name| {
            let bytes = name.as_encoded_bytes().iter().take(MAX_COMM);
            String::from_iter(bytes.map(|byte| format!("{byte:02x}")))
        });
        ensure!(comm.as_deref() != Some(""), "--comm needs a name");
        let letters =
            String::from_iter(BTreeSet::from_iter(states).iter().map(ToString::to_string));
        let settings = [
            (cgroup.as_ref()).map(|directory| format!("cgroup {}", directory.as_raw_fd())),
            comm.map(|digits| format!("comm {digits}")),
            self.min.map(|min| format!("min {}", min.as_nanos())),
            (!states.is_empty()).then(|| format!("states {letters}")),
            self.wakers.then(|| "wakers".to_owned()),
            self.user.then(|| "user".to_owned()),
        ];
        for setting in settings.into_iter().flatten() {
            let cause = |error| match error {
                Errno::PERM => Error::msg("that takes CAP_SYS_PTRACE"),
                Errno::INVAL => {
                    Error::msg("the module is of an earlier release; run `rmmod rust_stack_tracer`")
                }
                _ => Error::new(error),
            };
            let option = setting.split(' ').next().unwrap_or_default();
            (descriptor.send(&setting).map_err(cause))
                .with_context(|| format!("cannot ask the module for `{option}`"))?;
        }
        Ok(())
    }
}

/// Opens `path` itself, or else `path` below a mount of cgroup v2.
fn open_cgroup(path: &Path) -> Result<File> {
    let mounts = fs::read("/proc/self/mounts").unwrap_or_default();
    let mounts = String::from_utf8_lossy(&mounts);
    let roots = mounts.lines().filter_map(|line| {
        let (root, rest) = line.split_once(' ')?.1.split_once(' ')?;
        rest.starts_with("cgroup2 ").then(|| Path::new(root))
    });
    let below = path.strip_prefix("/").unwrap_or(path);
    let is_cgroup = |path: &PathBuf| {
        path.is_dir() && rustix::fs::statfs(path).is_ok_and(|it| it.f_type == CGROUP2_SUPER_MAGIC)
    };
    let found = (std::iter::once(path.to_owned()).chain(roots.map(|root| root.join(below))))
        .find(is_cgroup)
        .with_context(|| {
            format!(
                "{} is no cgroup of version 2, or that is not mounted",
                path.display()
            )
        })?;
    File::open(&found).with_context(|| format!("cannot open {}", found.display()))
}
