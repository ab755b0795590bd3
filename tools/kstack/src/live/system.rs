// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Facts about the running kernel.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::model::recording::{DEFAULT_STACK_SIZE, Kernel, Origin, Run};
use crate::readers::content::Content;

pub const MODULE: &str = "rust_stack_tracer";
pub const DEBUGFS: &str = "/sys/kernel/debug";
pub const TRACEFS: &str = "/sys/kernel/tracing";
const SECURITYFS: &str = "/sys/kernel/security";
pub const SYSCTL: &str = "/proc/sys/kernel/stack_tracer_enabled";

const NT_GNU_BUILD_ID: usize = 3;

/// Where a file system of `kind` is mounted: at `usual` if it is there, else anywhere.
fn mount_point(kind: &str, usual: &str) -> Option<PathBuf> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let points = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let point = fields.next()?;
        (fields.next()? == kind).then_some(point)
    });
    let point = points.min_by_key(|&point| point != usual)?;
    Some(point.replace("\\040", " ").into())
}

pub fn debugfs() -> Option<PathBuf> {
    mount_point("debugfs", DEBUGFS)
}

pub fn tracefs() -> Option<PathBuf> {
    // The kernel mounts `tracing` in debugfs when that is first used.
    let in_debugfs = || Some(debugfs()?.join("tracing")).filter(|path| path.join("trace").exists());
    mount_point("tracefs", TRACEFS).or_else(in_debugfs)
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether the module is loaded or built in. Its parameters give it a directory in either case.
pub fn has_module() -> bool {
    Path::new("/sys/module").join(MODULE).exists()
}

/// Whether the kernel has securityfs, and it is not mounted.
pub fn lacks_securityfs_mount() -> bool {
    Path::new(SECURITYFS).exists() && mount_point("securityfs", SECURITYFS).is_none()
}

/// The lockdown mode, or `None` if securityfs is not mounted or the kernel has no lockdown.
pub fn lockdown() -> Option<String> {
    let modes = mount_point("securityfs", SECURITYFS)?.join("lockdown");
    let modes = fs::read_to_string(modes).ok()?;
    Some(modes.split_once('[')?.1.split_once(']')?.0.to_owned())
}

/// The kernel's configuration.
struct Config(String);

impl Config {
    fn read() -> Option<Self> {
        let release = release();
        let paths = [
            "/proc/config.gz".to_owned(),
            format!("/boot/config-{release}"),
            format!("/lib/modules/{release}/config"),
        ];
        (paths.iter()).find_map(|path| match Content::read(Path::new(path)) {
            Ok(Content::Text(text)) => Some(Self(text)),
            _ => None,
        })
    }

    /// Whether `CONFIG_<option>` is built in.
    fn has(&self, option: &str) -> bool {
        self.0.contains(&format!("\nCONFIG_{option}=y"))
    }

    /// `THREAD_SIZE`, by the rules of x86-64 and arm64.
    fn stack_size(&self) -> Option<u64> {
        let is_doubled = self.has("KASAN_GENERIC") || self.has("KASAN_SW_TAGS");
        if self.has("ARM64_64K_PAGES") && self.has("VMAP_STACK") {
            Some(64 << 10)
        } else {
            (self.has("X86_64") || self.has("ARM64"))
                .then_some(DEFAULT_STACK_SIZE << u32::from(is_doubled))
        }
    }
}

/// Whether an overflow hits an unmapped page, if that can be told.
pub fn has_guard_page() -> Option<bool> {
    Config::read().map(|config| config.has("VMAP_STACK"))
}

fn text(field: &CStr) -> String {
    field.to_string_lossy().into_owned()
}

pub fn release() -> String {
    text(rustix::system::uname().release())
}

/// The build id among the ELF notes in the file at `path`.
fn build_id(path: &Path) -> Option<String> {
    let notes = fs::read(path).ok()?;
    let mut rest = &notes[..];
    loop {
        let word = |index| Some(u32::from_ne_bytes(*rest.as_chunks().0.get(index)?) as usize);
        let (name_size, size, kind): (usize, usize, usize) = (word(0)?, word(1)?, word(2)?);
        let start = 12 + name_size.next_multiple_of(4);
        if kind == NT_GNU_BUILD_ID && rest.get(12..start)? == b"GNU\0" {
            let id = rest.get(start..start + size)?;
            return Some(id.iter().map(|byte| format!("{byte:02x}")).collect());
        }
        rest = rest.get(start + size.next_multiple_of(4)..)?;
    }
}

pub fn module_build_ids() -> BTreeMap<String, String> {
    let modules = fs::read_dir("/sys/module").into_iter().flatten().flatten();
    let identified = modules.filter_map(|module| {
        let id = build_id(&module.path().join("notes/.note.gnu.build-id"))?;
        Some((module.file_name().to_string_lossy().into_owned(), id))
    });
    identified.collect()
}

/// The loaded modules that were built outside the kernel's tree, apart from the tracer.
fn out_of_tree_modules() -> BTreeSet<String> {
    let modules = fs::read_dir("/sys/module").into_iter().flatten().flatten();
    let is_out_of_tree = |module: &fs::DirEntry| {
        fs::read_to_string(module.path().join("taint")).is_ok_and(|flags| flags.contains('O'))
    };
    let names = modules.filter(is_out_of_tree).map(|it| it.file_name());
    let names = names.map(|name| name.to_string_lossy().into_owned());
    names.filter(|name| name != MODULE).collect()
}

pub fn kernel() -> Kernel {
    let names = rustix::system::uname();
    Kernel {
        release: text(names.release()),
        build_id: build_id(Path::new("/sys/kernel/notes")),
        arch: text(names.machine()),
        host: text(names.nodename()),
        modules: module_build_ids(),
        out_of_tree: out_of_tree_modules(),
    }
}

/// A run on this kernel that ends now. `stack_size` is what the module says, if it does.
pub fn describe_run(origin: Origin, stack_size: Option<u64>) -> Run {
    let stack_size = stack_size.or_else(|| Config::read()?.stack_size());
    Run {
        origin,
        kernel: Some(kernel()),
        stack_size: stack_size.unwrap_or(DEFAULT_STACK_SIZE),
        stack_size_assumed: stack_size.is_none(),
        time: (SystemTime::UNIX_EPOCH.elapsed().ok()).map(|time| time.as_secs()),
        ..Run::default()
    }
}
