// SPDX-License-Identifier: GPL-2.0

//! Finds the deepest kernel stacks, and records where tasks sleep.
//!
//! The module is a struct of registrations. Each undoes itself when dropped, so neither unloading
//! nor a failed load needs code of its own.

mod arch;
mod filter;
mod kapi;
mod sleep_files;
mod sleep_info;
mod stack_check;
mod stats;
mod symbols;
mod tracefs_files;

use core::ops::Range;
use filter::Filter;
use kapi::{
    debugfs::Directory,
    notifier::{Notifier, TextListener},
    params,
};
use kernel::{prelude::*, sync::Arc};
use sleep_info::SleepInfo;
use stack_check::{control::Control, Tracer};
use stats::Stats;
use symbols::{Escaped, Symbols};

module! {
    type: RustStackTracer,
    name: "rust_stack_tracer",
    description: "Stack tracer and sleep backtraces",
    license: "GPL",
}

/// Fields are dropped in order: the ways in go first.
struct RustStackTracer {
    _files: tracefs_files::Files,
    _sleep_files: sleep_files::Files,
    _directory: Directory,
    _on_panic: Notifier<Tracer>,
    _on_stack_overflow: Notifier<Tracer>,
    _on_text_going: Notifier<AddressHolders>,
    _sleep_info: sleep_info::Running,
}

impl kernel::Module for RustStackTracer {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        let symbols = Symbols::new()?;
        let stats = Arc::new(Stats::default(), GFP_KERNEL)?;
        let tracer = Tracer::new(symbols.clone(), stats.clone())?;
        let control = Control::new(tracer.clone())?;
        let sleep_info = sleep_info::Running::new(&symbols, &stats)?;

        let holders = AddressHolders {
            symbols,
            control: control.clone(),
            sleep_info: sleep_info.shared().clone(),
        };
        let on_text_going = Notifier::on_text_going(Arc::new(holders, GFP_KERNEL)?)?;
        let on_panic = Notifier::on_panic(tracer.clone())?;
        let on_stack_overflow = Notifier::on_stack_overflow(tracer)?;
        apply_parameters(&control)?;

        let mut directory = Directory::new(c"rust_stack_tracer")?;
        Ok(Self {
            _files: tracefs_files::Files::new(&mut directory, &control, &stats)?,
            _sleep_files: sleep_files::Files::new(&mut directory, sleep_info.shared())?,
            _directory: directory,
            _on_panic: on_panic,
            _on_stack_overflow: on_stack_overflow,
            _on_text_going: on_text_going,
            _sleep_info: sleep_info,
        })
    }
}

fn apply_parameters(control: &Control) -> Result {
    let mut filter = Filter::default();
    let words = params::filter().split(|&byte| byte == b',' || filter::syntax::is_separator(byte));
    for word in words.filter(|word| !word.is_empty()) {
        if let Err(error) = filter.apply(word, control.symbols()) {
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

/// Everything that holds addresses of other modules' text.
struct AddressHolders {
    symbols: Arc<Symbols>,
    control: Arc<Control>,
    sleep_info: Arc<SleepInfo>,
}

impl TextListener for AddressHolders {
    fn text_going(&self, range: Range<usize>) {
        let mut names = self.symbols.names();
        let in_use = self.sleep_info.text_going(&range, &names);
        self.control.tracer.text_going(&range, &mut names, in_use);
        names.retire(range.clone());
        self.control.text_gone(&range, &names);
        self.sleep_info.text_gone(&range, &names);
    }
}
