// SPDX-License-Identifier: GPL-2.0

//! Finds the deepest kernel stacks, and records where tasks sleep.
//!
//! The module is a struct of registrations. Each undoes itself when dropped, so neither unloading
//! nor a failed load needs code of its own.

#![deny(unsafe_code)]
// Most of the crate can run in a hook, where a panic would take the kernel down.
#![deny(clippy::indexing_slicing, clippy::unwrap_used, clippy::expect_used)]

#[allow(unsafe_code)]
mod arch;
mod common;
#[allow(unsafe_code)]
mod kapi;
#[cfg(with_sleep)]
mod latency;
#[cfg(with_sleep)]
mod sleep_info;
mod stack_check;
mod tracefs_files;

use common::{
    filter::{Filter, Matcher},
    stats::Stats,
    symbols::{Escaped, Symbols},
};
use core::ops::Range;
use kapi::{
    cpu::Hotplug,
    fs::debugfs::Directory,
    module::Module,
    notifier::{Notifier, TextListener},
    params,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
#[cfg(with_sleep)]
use latency::Latency;
#[cfg(with_sleep)]
use sleep_info::SleepInfo;
use stack_check::{control::Control, Tracer};

module! {
    type: RustStackTracer,
    name: "rust_stack_tracer",
    description: "Stack tracer and sleep backtraces",
    license: "GPL",
}

/// Fields are dropped in order, so the files and notifiers go before what they use.
struct RustStackTracer {
    _files: tracefs_files::Files,
    #[cfg(with_sleep)]
    _sleep_files: sleep_info::files::Files,
    #[cfg(with_sleep)]
    _latency_file: latency::file::Entry,
    _directory: Directory,
    _on_panic: Notifier<Tracer>,
    _on_stack_overflow: Notifier<Tracer>,
    _on_text_change: Notifier<ModuleListener>,
    #[cfg(with_sleep)]
    _sleep_info: sleep_info::Running,
    _on_cpu_online: Hotplug,
}

impl kernel::Module for RustStackTracer {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        kapi::trace::ftrace::check_filter_layout()?;
        let on_cpu_online = Hotplug::new::<arch::irq_stack::Finder>()?;
        let symbols = Symbols::new()?;
        let stats = Arc::new(Stats::default(), GFP_KERNEL)?;
        let tracer = Tracer::new(symbols.clone(), stats.clone())?;
        let control = Control::new(tracer.clone())?;
        #[cfg(with_sleep)]
        let sleep_info = sleep_info::Running::new(&symbols, &stats)?;
        #[cfg(with_sleep)]
        let latency = Latency::new(symbols.clone())?;

        let listener = ModuleListener {
            control: control.clone(),
            #[cfg(with_sleep)]
            sleep_info: sleep_info.shared().clone(),
            #[cfg(with_sleep)]
            latency: latency.clone(),
            unload_lock: KBox::pin_init(new_mutex!(()), GFP_KERNEL)?,
        };
        let on_text_change = Notifier::on_text_change(Arc::new(listener, GFP_KERNEL)?)?;
        let on_panic = Notifier::on_panic(tracer.clone())?;
        let on_stack_overflow = Notifier::on_stack_overflow(tracer)?;
        apply_parameters(&control)?;

        let mut directory = Directory::new(c"rust_stack_tracer")?;
        Ok(Self {
            _files: tracefs_files::Files::new(&mut directory, &control, &stats)?,
            #[cfg(with_sleep)]
            _sleep_files: sleep_info::files::Files::new(&mut directory, sleep_info.shared())?,
            #[cfg(with_sleep)]
            _latency_file: latency::file::create(latency)?,
            _directory: directory,
            _on_panic: on_panic,
            _on_stack_overflow: on_stack_overflow,
            _on_text_change: on_text_change,
            #[cfg(with_sleep)]
            _sleep_info: sleep_info,
            _on_cpu_online: on_cpu_online,
        })
    }
}

fn apply_parameters(control: &Control) -> Result {
    let (mut filter, mut matcher) = (Filter::default(), Matcher::default());
    let words =
        params::filter().split(|&byte| byte == b',' || common::filter::syntax::is_separator(byte));
    for word in words.filter(|word| !word.is_empty()) {
        if let Err(error) = filter.apply(word, &mut matcher, control.symbols()) {
            let cause = match error {
                ENOMEM => "could not be matched for lack of memory",
                _ => "matches no function that can be traced",
            };
            kapi::log::error(format_args!("filter: '{}' {cause}", Escaped(word)));
            // A built-in tracer gets no second chance, so it starts without that pattern.
            if cfg!(MODULE) {
                return Err(error);
            }
        }
    }
    control.set_filter(filter)?;
    control.set_enabled(params::enabled().into())
}

/// Tells the features, which store addresses of other modules' text, when that comes and goes.
struct ModuleListener {
    control: Arc<Control>,
    #[cfg(with_sleep)]
    sleep_info: Arc<SleepInfo>,
    #[cfg(with_sleep)]
    latency: Arc<Latency>,
    /// Modules come and go in parallel, but the filters must hear of them in order.
    unload_lock: Pin<KBox<Mutex<()>>>,
}

impl TextListener for ModuleListener {
    fn module_coming(&self, module: &Module) {
        self.control.module_coming(module);
    }

    fn text_coming(&self, range: Range<usize>) {
        self.control.symbols().names().mark_loaded(&range);
    }

    fn text_going(&self, range: Range<usize>) {
        let _guard = self.unload_lock.lock();
        let mut names = self.control.symbols().names();
        #[cfg(with_sleep)]
        self.latency.text_going(&mut names);
        #[cfg(with_sleep)]
        let in_use = self.sleep_info.text_going(&range, &names);
        #[cfg(not(with_sleep))]
        let in_use = KVVec::new();
        self.control.text_going(&range, &mut names, in_use);
        names.mark_unloaded(range.clone());
        drop(names);
        self.control.text_gone(&range);
        #[cfg(with_sleep)]
        self.sleep_info.text_gone(&range);
    }
}
