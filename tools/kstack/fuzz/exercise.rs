// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Passes any bytes to every reader and analysis. The fuzzer and the tests share it.

use kstack::binary::Detail;
use kstack::debug_info::Local;
use kstack::delta;
use kstack::frame::Frame;
use kstack::graph::CallGraph;
use kstack::input::Input;
use kstack::program::Program;

/// Returns the number of functions in `bytes`. Panics if a result contradicts another.
pub fn exercise(bytes: &[u8]) -> usize {
    let _ = kstack::exercise_report(bytes);
    let Ok(input) = Input::from_bytes("input", bytes, Detail::Frames) else {
        return 0;
    };
    let frames: Vec<Frame> = input.into_frames();
    assert!(
        frames
            .iter()
            .all(|frame| frame.fixed.is_none_or(|fixed| fixed <= frame.size))
    );
    assert_eq!(delta::compare(&frames, &frames).len(), frames.len());

    if let Ok(Input::Binary(binary)) = Input::from_bytes("input", bytes, Detail::Calls) {
        let program = Program::new(vec![*binary]).expect("one binary has one architecture");
        kstack::exercise_pointers(&program);
        let graph = CallGraph::new(&program, &[]);
        let debug_info = program.binaries()[0].debug_info();
        for id in program.function_ids() {
            let (function, chain) = (program.function(id), graph.worst(id));
            assert!(chain.total >= function.layout.size);
            assert_eq!(
                chain.total,
                chain.steps.iter().map(|step| step.bytes).sum::<u64>()
            );
            if let Ok(debug_info) = &debug_info {
                let _ = debug_info.source_frames(function.address());
                let locals = debug_info.locals(function).unwrap_or_default();
                let listed: u64 = locals.iter().filter_map(|local| local.size).sum();
                assert!(Local::total_size(&locals) <= listed);
            }
        }
    }
    frames.len()
}
