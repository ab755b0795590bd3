// SPDX-License-Identifier: GPL-2.0

//! The callers of a traced function, each with the boundary of its frame.
//!
//! A [`Cursor`] gives the records. The return addresses come from the kernel's own walk of the same
//! records, which restores those that function_graph and kretprobes have replaced.

use super::{
    callers_record,
    code::{Interrupted, Shape, RECORD_SIZE},
    cursor::{save_running, Cursor},
    kernel_code, plain_address,
    shape_cache::ShapeCache,
};
use crate::{
    arch::{
        bindings, is_in_trampoline,
        layout::{Frame, Location, Step},
        OnStack,
    },
    kapi::{
        sync::cpu_local::HookGuard,
        task::{self, THREAD_SIZE},
    },
};
use core::slice::Iter;
use kernel::prelude::*;

/// This is more than the rows of a chain, even with the hook's own frames on top.
const MAX_ADDRESSES: usize = 528;

/// The unwinder's memory, which is kept off the stack that is being measured.
#[derive(Zeroable)]
pub(crate) struct Unwinder {
    addresses: [usize; MAX_ADDRESSES],
    shapes: ShapeCache,
}

impl Unwinder {
    /// Returns the top of the stack that the caller is on, if that is the interrupt stack.
    pub(crate) fn running_irq_stack_top(&mut self) -> Option<usize> {
        let outermost = *(save_running(&mut self.addresses).iter())
            .take_while(|&&address| !self.shapes.switches_to_irq_stack(address))
            .last()?;
        let Shape::Framed(distance) = self.shapes.get(Location::after_call(outermost))? else {
            return None;
        };
        let is_on_task_stack =
            |record: usize| record.wrapping_sub(task::current_stack()) < THREAD_SIZE;
        // SAFETY: The helper only reads its own frame record.
        let mut record = unsafe { bindings::rst_frame_pointer() };
        for _ in 0..MAX_ADDRESSES {
            // SAFETY: The helper handles the fault at an address that is not mapped.
            let next = unsafe { bindings::rst_read_word(record) };
            if is_on_task_stack(next) {
                return record
                    .checked_add(distance)
                    .filter(|_| !is_on_task_stack(record));
            }
            record = next;
        }
        None
    }

    /// Returns a function that yields the callers of the traced function, innermost first.
    pub(crate) fn callers<'a>(
        &'a mut self,
        _: &'a HookGuard,
        stack: &'a OnStack<'a>,
    ) -> impl FnMut() -> Step + 'a {
        let mut addresses = save_running(&mut self.addresses).iter();
        addresses.find(|&&address| address == stack.call.address);
        let word = |address| Some(stack.word(stack.depth_of(address)));
        let mut walk = Walk {
            stack,
            cursor: Cursor::new(callers_record(stack.call), stack.call.task_stack, word),
            shapes: &mut self.shapes,
            addresses,
            function: Function::Traced,
            bottom: Some(stack.call.position),
        };
        move || walk.step().unwrap_or(Step::Lost)
    }
}

/// A function of the chain, by the reason that it is not running.
#[derive(Clone, Copy)]
enum Function {
    /// It has called the hook.
    Traced,
    /// It has made a call that returns to `address`.
    Calling { address: usize },
    /// It was interrupted at `address`, with `link` in the link register.
    Interrupted { address: usize, link: usize },
    /// The outermost function has been left.
    PastEnd,
}

/// The state of [`Unwinder::callers`]. Its methods return `None` if the caller cannot be found.
struct Walk<'a, F> {
    stack: &'a OnStack<'a>,
    /// At the record that the frame pointer holds in `function`.
    cursor: Cursor<F>,
    shapes: &'a mut ShapeCache,
    /// The return address of each record, from the cursor's outwards.
    addresses: Iter<'a, usize>,
    /// The function that the next step leaves.
    function: Function,
    /// The lowest address of the frame of `function`, if it is known.
    bottom: Option<usize>,
}

impl<F: Fn(usize) -> Option<usize>> Walk<'_, F> {
    fn step(&mut self) -> Option<Step> {
        let owner = match self.function {
            // The first function on an interrupt stack has its caller on another.
            Function::Traced if self.stack.depth == 0 => return Some(Step::End),
            Function::Traced => {
                let address = *self.addresses.next()?;
                return Some(self.leave(self.bottom, Function::Calling { address }));
            }
            Function::Calling { address } => Some(Location::after_call(address)),
            Function::Interrupted { address, link } => match kernel_code().interrupted(address) {
                Some(Interrupted::Framed) => Some(Location::interrupted_at(address)),
                Some(Interrupted::Unframed(size)) if self.is_ordinary_return(link) => {
                    let top = self.bottom.and_then(|bottom| bottom.checked_add(size));
                    return Some(self.leave(top, Function::Calling { address: link }));
                }
                _ => None,
            },
            Function::PastEnd => return Some(Step::End),
        };
        self.leave_by_record(owner)
    }

    /// A link register may hold anything, and ftrace's trampolines keep the real value elsewhere.
    fn is_ordinary_return(&mut self, link: usize) -> bool {
        kernel_code().follows_call(link)
            && self.shapes.get(Location::after_call(link)) != Some(Shape::Entry)
    }

    /// Follows the cursor's record. `owner` is in the function that made it, if that is known.
    fn leave_by_record(&mut self, owner: Option<Location>) -> Option<Step> {
        let record = self.cursor.record();
        if !(RECORD_SIZE..=self.stack.depth).contains(&self.stack.depth_of(record)) {
            return (self.bottom? == self.stack.top).then_some(Step::End);
        }
        if self.cursor.is_at_final_record() {
            return Some(self.leave(None, Function::PastEnd));
        }
        let address = *self.addresses.next()?;
        if let Some(top) = self.exception_top() {
            let link = plain_address(self.cursor.register(bindings::RST_REGS_LINK)?);
            // The two differ on the first instruction of a redirected return, which has no frame.
            let caller = match self.cursor.leave_exception()? == address {
                true => Function::Interrupted { address, link },
                false => Function::Calling { address },
            };
            return Some(self.leave(Some(top), caller));
        }

        self.cursor.move_to(self.cursor.next_record()?);
        let top = owner.and_then(|owner| match self.shapes.get(owner) {
            Some(Shape::Framed(distance)) => record.checked_add(distance),
            Some(Shape::Entry) if owner.interrupted => None,
            Some(Shape::Entry) => {
                self.bottom = record.checked_add(RECORD_SIZE);
                self.bottom
            }
            None => self.top_of_freed_function(owner),
        });
        Some(self.leave(top, Function::Calling { address }))
    }

    /// Returns the address above the saved registers, if the cursor's record is an exception's.
    fn exception_top(&self) -> Option<usize> {
        let (cursor, registers) = (&self.cursor, self.cursor.registers());
        let top = registers.wrapping_add(bindings::RST_REGS_SIZE);
        if self.bottom.unwrap_or(registers) != registers
            || cursor.register(bindings::RST_REGS_SP)? != top
        {
            return None;
        }
        // Such a record repeats the saved frame pointer or, from Linux 6.13, is empty.
        let next = cursor.next_record()?;
        (next == 0 || next == cursor.register(bindings::RST_REGS_FRAME_POINTER)?).then_some(top)
    }

    /// Returns the top of the frame of `start_kernel()`, once the cursor has left its record.
    ///
    /// That frame stays on the first CPU's idle stack after the function's code has been freed. Its
    /// caller has the final record, and keeps nothing on the stack below the registers around that.
    fn top_of_freed_function(&self, owner: Location) -> Option<usize> {
        let is_freed = || (kernel_code().0)(owner.address).is_none();
        (self.cursor.is_at_final_record() && is_freed()).then(|| self.cursor.registers())
    }

    /// Moves on to `caller`. `top` is the boundary between its frame and the one that is left.
    fn leave(&mut self, top: Option<usize>, caller: Function) -> Step {
        let location = match caller {
            Function::Calling { address } => Location::after_call(address),
            Function::Interrupted { address, .. } => Location::interrupted_at(address),
            Function::Traced | Function::PastEnd => Location::after_call(0),
        };
        if is_in_trampoline(location.address) {
            return Step::Hook;
        }
        let frame = match self.bottom {
            Some(bottom) => Frame::new(location, self.stack.depth_of(bottom)),
            None => Frame::without_slot(location),
        };
        (self.function, self.bottom) = (caller, top);
        Step::Frame(frame)
    }
}
